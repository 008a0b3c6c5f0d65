"""Scratch memory for kernels that outlives an image. Fresh memory costs a page fault every 4 KB.

A workspace is an arena: one array of int64, whose first entry counts the bytes in use. Kernels
`take` arrays from it, and `release` them like a stack. Nothing is ever freed under a raw pointer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import step

Workspace = Array

_CACHE_LINE = 64
_LARGEST_KEPT = 96 << 20  # bytes; one huge image must not hold its memory for good
_idle: list[Workspace] = []  # pop and append are atomic, so there is no lock for a fork to strand


def in_workspace[Result](function: Callable[..., Result], n_bytes: int, *arguments: Any) -> Result:
    """Call a kernel with a workspace before its `arguments`. Its result must not point into that.

    `n_bytes` is a generous guess at its need. If that is too little, the kernel starts again.
    """
    try:
        workspace = _idle.pop()
    except IndexError:
        workspace = new_workspace(0)
    while True:
        if workspace.nbytes < n_bytes:
            del workspace
            workspace = new_workspace(n_bytes + min(n_bytes // 4, 8 << 20))
        workspace[0] = _CACHE_LINE
        try:
            result = function(workspace, *arguments)
        except BufferError:
            n_bytes = int(1.5 * workspace[0])
        else:
            if workspace.nbytes <= _LARGEST_KEPT:
                _idle.append(workspace)
            return result


def new_workspace(n_bytes: int) -> Workspace:
    words = np.empty((n_bytes + 2 * _CACHE_LINE) // 8, np.int64)
    workspace = words[-words.ctypes.data % _CACHE_LINE // 8 :]
    workspace[0] = _CACHE_LINE
    return workspace


@step
def mark(workspace: Workspace) -> int:
    """The present top of the stack, for `release`."""
    return int(workspace[0])


@step
def release(workspace: Workspace, top: int) -> None:
    """Give back all that was taken since the `mark`."""
    workspace[0] = top


def _take(_: Any, workspace: Any, dtype: Any, *shape: Any) -> Any:
    """An uninitialised array that starts on a cache line."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arena = context.make_array(workspace)(context, builder, values[0])
        sides = zip(cgutils.unpack_tuple(builder, values[2]), shape, strict=True)
        lengths = [context.cast(builder, *side, types.intp) for side in sides]
        number = lengths[0].type
        strides = [number(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for length in reversed(lengths):
            strides.insert(0, builder.mul(strides[0], length))
        start = builder.load(arena.data)
        end = builder.add(builder.add(start, strides[0]), number(_CACHE_LINE - 1))
        end = builder.and_(end, number(-_CACHE_LINE))
        builder.store(end, arena.data)
        is_full = builder.icmp_signed(">", end, builder.mul(arena.nitems, arena.itemsize))
        with cgutils.if_unlikely(builder, is_full):
            context.call_conv.return_user_exc(builder, BufferError, ("The workspace is full.",))
        array = context.make_array(kind)(context, builder)
        data = cgutils.pointer_add(builder, arena.data, start, array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides[1:], itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return kind(workspace, dtype, types.StarArgTuple.from_types(shape)), generate


take: Any = intrinsic(_take)
