"""Stream compaction for numba kernels, eight int32 at a time: the compiler cannot vectorise it.

A comparison gives a mask with one bit per lane, and `compress` keeps the lanes whose bits are set.
All of them take pointers from `lowlevel.raw`, and touch eight elements whatever the mask says, so
arrays need that much room at their end. They are plain LLVM vectors, which work on any CPU.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from selsearch_cli._support.jit import step
from selsearch_cli._support.lowlevel import element_address, raw

LANES = 8
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_INT32, LANES)
# For each mask, a byte per lane: first the numbers of the lanes that are set, then the others.
_IS_CLEAR = ~np.arange(1 << LANES)[:, None] >> np.arange(LANES) & 1
_ORDERS = _IS_CLEAR.argsort(kind="stable").astype(np.uint8).view(np.int64).ravel()


@step
def compress(target: Any, source: Any, mask: int) -> int:
    """Copy the chosen lanes of `source` to the start of `target`, and return their number.

    If `source` is a number, its lanes count up from there.
    """
    _permute(target, source, raw(_ORDERS)[mask])
    return int(_count_bits(mask))


@step
def first_lanes(count: int) -> int:
    """The mask of the first `count` lanes, for the end of an array."""
    return (1 << min(count, LANES)) - 1


def _address(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
    first = element_address(context, builder, kind, pointer, _INT64(0), LANES)
    return builder.bitcast(first, _VECTOR.as_pointer())


def _lanes(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """The eight elements at a pointer, or a number in every lane."""
    if not isinstance(kind, types.Integer):
        return builder.load(_address(context, builder, kind, value), align=4)
    number = context.cast(builder, value, kind, types.int32)
    first = builder.insert_element(_VECTOR(None), number, _INT32(0))
    return builder.shuffle_vector(first, first, _VECTOR(None))


def _comparison(operator: str) -> Any:
    def compare(_: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            a, b = (_lanes(context, builder, *x) for x in zip(signature.args, values, strict=True))
            mask = builder.bitcast(builder.icmp_signed(operator, a, b), ir.IntType(LANES))
            return builder.zext(mask, _INT64)

        return types.int64(first, second), generate

    return intrinsic(compare)


@intrinsic  # type: ignore[untyped-decorator]
def _permute(_: Any, target: Any, source: Any, order: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _lanes(context, builder, source, values[1])
        numbers = builder.bitcast(values[2], ir.VectorType(ir.IntType(8), LANES))
        numbers = builder.zext(numbers, _VECTOR)
        if isinstance(source, types.Integer):
            result = builder.add(lanes, numbers)
        else:  # LLVM makes one instruction of this.
            result = _VECTOR(None)
            for lane in map(_INT32, range(LANES)):
                chosen = builder.extract_element(lanes, builder.extract_element(numbers, lane))
                result = builder.insert_element(result, chosen, lane)
        builder.store(result, _address(context, builder, target, values[0]), align=4)
        return context.get_dummy_value()

    return types.void(target, source, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


# The second side of a comparison may be a pointer or a number.
differ: Any = _comparison("!=")
below: Any = _comparison("<")
