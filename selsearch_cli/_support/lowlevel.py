"""For kernels only: hints to the compiler that Python has no words for, and a hash."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from selsearch_cli._support.jit import step


@step
def hashed(key: int) -> int:
    """Fibonacci hashing: the factor is 2**64 / φ as an int64. Use the low bits."""
    return key * -0x61C8864680B583EB >> 32


def _raw(_: Any, array: Any) -> Any:
    """A C-contiguous argument as a flat pointer: indexing it skips the test for negatives."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return (types.CPointer(array.dtype)(array), generate) if array.layout == "C" else None


def _offset(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.int64), generate


def _record(_: Any, pointer: Any, index: Any) -> Any:
    """`pointer[index]` for a pointer to records, whose fields can then be read and set."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer.dtype(pointer, types.int64), generate


def _choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """An int64 `if_true if condition else if_false` that never becomes a branch."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), generate


def _prefetch(_: Any, pointer: Any, index: Any) -> Any:
    """Start loading `pointer[index]` into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        byte_pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte_pointer, word, word, word])
        address = builder.bitcast(builder.gep(values[0], [values[1]]), byte_pointer)
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [address, word(0), word(3), word(1)])  # read, keep, data
        return context.get_dummy_value()

    return types.void(pointer, types.int64), generate


wide: Any = np.int64  # gives an index one type throughout, which also keeps it out of floats
raw: Any = intrinsic(_raw)
offset: Any = intrinsic(_offset)
record: Any = intrinsic(_record)
choose: Any = intrinsic(_choose)
prefetch: Any = intrinsic(_prefetch)
