"""Pointers for kernels. A batch's images lie in many buffers, so kernels take their addresses. Nothing is checked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from readers.compiled.jit import intrinsic


@intrinsic
def pointer(typing: Any, address: Any, like: Any) -> Any:
    """Returns a pointer to the values at `address`, which have the dtype of the array `like`."""
    result = types.CPointer(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, like), generate


@intrinsic
def start_of(typing: Any, array: Any) -> Any:
    """Returns a pointer to a contiguous array's first value. It is valid only while the array is still in use."""
    result = types.CPointer(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return result(array), generate


@intrinsic
def advance(typing: Any, start: Any, count: Any) -> Any:
    """Returns a pointer to `start[count]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return start(start, types.int64), generate


@intrinsic
def copy(typing: Any, destination: Any, source: Any, count: Any) -> Any:
    """Copies `count` values from one pointer to another of its type. They may overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cgutils.raw_memmove(builder, arguments[0], arguments[1], arguments[2], source.dtype.bitwidth // 8)

    return types.void(destination, source, types.int64), generate


@intrinsic
def find_bytes(typing: Any, start: Any, index: Any, value: Any, mask: Any) -> Any:
    """Returns 64 bits: bit i is set if `start[index + i] & mask` is `value`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)
        loaded = builder.load(builder.bitcast(builder.gep(arguments[0], [arguments[1]]), vector.as_pointer()), align=1)
        masked = builder.and_(loaded, vector([mask.literal_value] * 64))
        return builder.bitcast(builder.icmp_unsigned("==", masked, vector([value.literal_value] * 64)), ir.IntType(64))

    if isinstance(value, types.IntegerLiteral) and isinstance(mask, types.IntegerLiteral):
        return types.int64(start, types.int64, value, mask), generate
    return None


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Returns the position of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate
