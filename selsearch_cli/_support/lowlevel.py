"""Pointers and CPU hints for numba kernels. None of these can be called from Python.

numba tests every array index for being negative, and counts references to every view. Hot loops
avoid both by indexing a flat pointer from `raw`, as C would. With `NUMBA_BOUNDSCHECK=1`, the
checked mode, a pointer also carries the bounds of its array, and an index outside them raises
`IndexError`, just as numba then does for ordinary arrays.
"""

import operator
import time
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from selsearch_cli._support.jit import CHECKED, step


class _CheckedPointer(types.Type):  # type: ignore[misc]
    """What `raw` gives in the checked mode: an array's data and size, and a position in it."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"checked {dtype}*")


@register_model(_CheckedPointer)
class _CheckedPointerModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        numbers = [("size", types.int64), ("position", types.int64)]
        super().__init__(manager, kind, [("data", types.CPointer(kind.dtype)), *numbers])


def element_address(
    context: Any, builder: Any, kind: Any, pointer: Any, index: Any, count: int = 1
) -> Any:
    """For intrinsics: the LLVM address of `count` elements from `pointer[index]` on."""
    if not CHECKED:
        return builder.gep(pointer, [index])
    fields = context.make_helper(builder, kind, pointer)
    first = builder.add(fields.position, index)
    for end in (first, builder.add(first, first.type(count - 1))):
        cgutils.do_boundscheck(context, builder, end, fields.size)
    return builder.gep(fields.data, [first])


def _raw(_: Any, array: Any) -> Any:
    """A flat pointer into a C-contiguous array, which the caller must keep alive."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        if not CHECKED:
            return source.data
        fields = [source.data, source.nitems, source.nitems.type(0)]
        return cgutils.make_anonymous_struct(builder, fields)

    kind = _CheckedPointer if CHECKED else types.CPointer
    return (kind(array.dtype)(array), generate) if array.layout == "C" else None


def _offset(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not CHECKED:
            return builder.gep(values[0], [values[1]])
        moved = context.make_helper(builder, pointer, values[0])
        moved.position = builder.add(moved.position, values[1])
        return moved._getvalue()

    return pointer(pointer, types.int64), generate


def _record(_: Any, pointer: Any, index: Any) -> Any:
    """`pointer[index]` for a pointer to records, whose fields can then be read and set."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return element_address(context, builder, pointer, *values)

    return pointer.dtype(pointer, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _element(_: Any, pointer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return element_address(context, builder, pointer, *values)

    return types.CPointer(pointer.dtype)(pointer, types.int64), generate


@overload(operator.getitem)
def _get_checked(pointer, index):  # type: ignore[no-untyped-def]
    if isinstance(pointer, _CheckedPointer):
        return lambda pointer, index: _element(pointer, index)[0]
    return None


@overload(operator.setitem)
def _set_checked(pointer, index, value):  # type: ignore[no-untyped-def]
    if isinstance(pointer, _CheckedPointer):
        return lambda pointer, index, value: operator.setitem(_element(pointer, index), 0, value)
    return None


def _choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """An int64 `if_true if condition else if_false` as a conditional move, never a branch."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), generate


def _prefetch(_: Any, pointer: Any, index: Any) -> Any:
    """Start loading `pointer[index]` into the CPU's cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not CHECKED:
            byte_pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
            kind = ir.FunctionType(ir.VoidType(), [byte_pointer, word, word, word])
            address = builder.bitcast(builder.gep(values[0], [values[1]]), byte_pointer)
            function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
            builder.call(function, [address, word(0), word(3), word(1)])  # read, keep, data
        return context.get_dummy_value()

    return types.void(pointer, types.int64), generate


def _thread_nanoseconds(_: Any) -> Any:
    """`time.thread_time_ns` for kernels."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word, number = ir.IntType(32), ir.IntType(64)
        timespec = cgutils.alloca_once(builder, ir.ArrayType(number, 2))
        kind = ir.FunctionType(word, [word, timespec.type])
        function = cgutils.get_or_insert_function(builder.module, kind, "clock_gettime")
        builder.call(function, [word(time.CLOCK_THREAD_CPUTIME_ID), timespec])
        seconds, nanoseconds = cgutils.unpack_tuple(builder, builder.load(timespec))
        return builder.add(builder.mul(seconds, number(10**9)), nanoseconds)

    return types.int64(), generate


@step
def hashed(key: int) -> int:
    """Fibonacci hashing: the factor is 2**64 / φ as an int64. Use the low bits."""
    return key * -0x61C8864680B583EB >> 32


wide: Any = np.int64  # gives an index one type throughout, which also keeps it out of floats
raw: Any = intrinsic(_raw)
offset: Any = intrinsic(_offset)
record: Any = intrinsic(_record)
choose: Any = intrinsic(_choose)
prefetch: Any = intrinsic(_prefetch)
thread_nanoseconds: Any = intrinsic(_thread_nanoseconds)
