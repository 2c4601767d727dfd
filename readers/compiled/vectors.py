"""SIMD vectors of float32 for kernels. LLVM turns them into AVX or NEON, which it fails to do for plain pixel loops.

`load` and `store` convert from and to the pointer's type: uint8, uint16, float32, FLOAT16 or BFLOAT16.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from readers.compiled.jit import inline, intrinsic

LANES = 16  # for work along a row
WIDE = 2 * LANES  # enough independent sums to keep the multipliers busy
BAND = 8  # the side of the squares that are transposed

# Numba has neither type, so records stand for them.
FLOAT16, BFLOAT16 = np.dtype([("float16", "<u2")]), np.dtype([("bfloat16", "<u2")])

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_ELEMENTS = {
    "uint8": ir.IntType(8),
    "uint16": ir.IntType(16),
    "float16": ir.HalfType(),
    "bfloat16": ir.IntType(16),
    "float32": _FLOAT,
}
# Adding this to a float within 2**22 of zero leaves the nearest integer, ties to even, in its lowest bits.
_ROUNDER = 1.5 * 2**23
# In each round, vectors at that distance exchange lanes. Each pattern is a single instruction in AVX.
_TRANSPOSING_ROUNDS = (
    (1, ((0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15))),
    (2, ((0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15))),
    (4, ((0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15))),
)
_TRANSPOSED_ROWS = (0, 2, 1, 3, 4, 6, 5, 7)  # that the vectors hold after those


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


@intrinsic
def load(typing: Any, start: Any, index: Any, lanes: Any) -> Any:
    """Returns `start[index : index + lanes]`. `lanes` must be a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    count = lanes.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_address(builder, start, arguments[0], arguments[1], count), align=1)
        return _to_floats(builder, values, _dtype_of(start))

    return Vector(count)(start, types.int64, lanes), generate


@intrinsic
def store(typing: Any, start: Any, index: Any, vector: Any) -> Any:
    """Writes the vector from `start[index]` on. For integers, it is rounded and clamped."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _from_floats(builder, arguments[2], _dtype_of(start))
        builder.store(values, _address(builder, start, arguments[0], arguments[1], vector.lanes), align=1)

    return types.void(start, types.int64, vector), generate


@intrinsic
def load_channels(typing: Any, start: Any, index: Any) -> Any:
    """Returns the red, green and blue of the LANES pixels from `start[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_address(builder, start, arguments[0], arguments[1], 3 * LANES), align=1)
        planes = [_shuffle(builder, values, values, range(channel, 3 * LANES, 3)) for channel in range(3)]
        floats = [_to_floats(builder, plane, _dtype_of(start)) for plane in planes]
        return context.make_tuple(builder, signature.return_type, floats)

    return types.UniTuple(Vector(LANES), 3)(start, types.int64), generate


@intrinsic
def store_channels(typing: Any, start: Any, index: Any, red: Any, green: Any, blue: Any) -> Any:
    """Writes LANES pixels from `start[index]` on, as `store` does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        red, green, blue = (_from_floats(builder, plane, _dtype_of(start)) for plane in arguments[2:])
        halves = _shuffle(builder, red, green, range(2 * LANES)), _shuffle(builder, blue, blue, range(2 * LANES))
        values = _shuffle(builder, *halves, [at // 3 + at % 3 * LANES for at in range(3 * LANES)])
        builder.store(values, _address(builder, start, arguments[0], arguments[1], 3 * LANES), align=1)

    return types.void(start, types.int64, red, green, blue), generate


@intrinsic
def transpose(typing: Any, target: Any, target_step: Any, source: Any, source_step: Any, rows: Any) -> Any:
    """Transposes a square of BAND x BAND values. If the source has fewer `rows`, its last is repeated."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, to_step, start, step, count = arguments
        vectors, last = [], builder.sub(count, count.type(1))
        for row in map(count.type, range(BAND)):
            index = builder.mul(builder.select(builder.icmp_signed("<", row, last), row, last), step)
            values = builder.load(_address(builder, source, start, index, BAND), align=1)
            vectors.append(_to_floats(builder, values, _dtype_of(source)))
        for distance, patterns in _TRANSPOSING_ROUNDS:
            for first in (row for row in range(BAND) if not row & distance):
                pair = vectors[first], vectors[first + distance]
                vectors[first], vectors[first + distance] = (_shuffle(builder, *pair, lanes) for lanes in patterns)
        for row, values in zip(_TRANSPOSED_ROWS, vectors, strict=True):
            address = _address(builder, target, to, builder.mul(count.type(row), to_step), BAND)
            builder.store(_from_floats(builder, values, _dtype_of(target)), address, align=1)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float32(vector, types.int64), generate


@intrinsic
def where_less(typing: Any, vector: Any, limit: Any, if_less: Any, otherwise: Any) -> Any:
    """Chooses lane by lane. All but the first may be numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [_as_vector(context, builder, *each, vector) for each in zip(arguments, signature.args, strict=True)]
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return vector(vector, limit, if_less, otherwise), generate


@inline
def convert(target: Any, source: Any, count: int) -> None:
    """Copies `count` values between pointers of any two types."""
    if count < LANES:
        for at in range(count):
            store(target, at, load(source, at, 1))
    else:
        for block in range(0, count, LANES):
            at = min(block, count - LANES)
            store(target, at, load(source, at, LANES))


@inline
def padded(count: int) -> int:
    """Rounds a count of values up to whole WIDE vectors."""
    return (count + WIDE - 1) // WIDE * WIDE


def _from_llvm(name: str) -> Any:
    """Returns LLVM's function of one vector."""

    def define(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            function_type = ir.FunctionType(arguments[0].type, [arguments[0].type])
            function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{vector.lanes}f32")
            return builder.call(function, arguments)

        return vector(vector), generate

    return intrinsic(define)


floor, absolute = _from_llvm("floor"), _from_llvm("fabs")


def _lane_by_lane(emit: Callable[..., Any]) -> Any:
    """Returns an intrinsic of two vectors, or of a vector and a number."""

    def define(typing: Any, first: Any, second: Any) -> Any:
        vector = first if isinstance(first, Vector) else second

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, *operand, vector) for operand in operands))

        return vector(first, second), generate

    return intrinsic(define)


minimum = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _define_operator(name: str, instruction: str) -> None:
    apply = _lane_by_lane(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def for_vectors(first: Any, second: Any) -> Any:
        def implementation(first: Any, second: Any) -> Any:
            return apply(first, second)

        return implementation if isinstance(first, Vector) or isinstance(second, Vector) else None

    for function in (getattr(operator, name), getattr(operator, f"i{name}")):
        overload(function, jit_options={"forceinline": True})(for_vectors)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_operator(_name, _instruction)


def _dtype_of(start_type: Any) -> str:
    return next(iter(start_type.dtype.fields)) if isinstance(start_type.dtype, types.Record) else str(start_type.dtype)


def _to_floats(builder: Any, values: Any, dtype: str) -> Any:
    floats, integers = ir.VectorType(_FLOAT, values.type.count), ir.VectorType(_INT, values.type.count)
    if dtype == "float16":
        return builder.fpext(values, floats)
    if dtype == "bfloat16":
        return builder.bitcast(builder.shl(builder.zext(values, integers), _constant(integers, 16)), floats)
    return values if dtype == "float32" else builder.uitofp(values, floats)


def _from_floats(builder: Any, values: Any, dtype: str) -> Any:
    stored = ir.VectorType(_ELEMENTS[dtype], values.type.count)
    if dtype == "float16":
        return builder.fptrunc(values, stored)
    if dtype == "bfloat16":
        return builder.trunc(_to_bfloat16_bits(builder, values), stored)
    return values if dtype == "float32" else builder.trunc(_to_integers(builder, values, np.iinfo(dtype).max), stored)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(lanes))(list(lanes)))


def _to_integers(builder: Any, values: Any, highest: int) -> Any:
    integers, rounder = ir.VectorType(_INT, values.type.count), _constant(values.type, _ROUNDER)
    values = builder.sub(builder.bitcast(builder.fadd(values, rounder), integers), builder.bitcast(rounder, integers))
    for comparison, limit in ((">", 0), ("<", highest)):
        bound = _constant(integers, limit)
        values = builder.select(builder.icmp_signed(comparison, values, bound), values, bound)
    return values


def _to_bfloat16_bits(builder: Any, values: Any) -> Any:
    """Rounds to the nearest, and ties to even."""
    integers = ir.VectorType(_INT, values.type.count)
    bits, sixteen = builder.bitcast(values, integers), _constant(integers, 16)
    is_odd = builder.and_(builder.lshr(bits, sixteen), _constant(integers, 1))
    return builder.lshr(builder.add(builder.add(bits, is_odd), _constant(integers, 0x7FFF)), sixteen)


def _address(builder: Any, start_type: Any, start: Any, index: Any, lanes: int) -> Any:
    return builder.bitcast(
        builder.gep(start, [index]), ir.VectorType(_ELEMENTS[_dtype_of(start_type)], lanes).as_pointer()
    )


def _constant(vector_type: Any, value: float) -> Any:
    return vector_type([value] * vector_type.count)


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    undefined = ir.VectorType(_FLOAT, vector.lanes)(ir.Undefined)
    first = builder.insert_element(undefined, context.cast(builder, value, value_type, types.float32), _INT(0))
    return builder.shuffle_vector(first, undefined, ir.VectorType(_INT, vector.lanes)(None))
