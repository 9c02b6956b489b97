"""Short vectors for compiled code: a value of type `Lanes` lives in SIMD registers.

Numba vectorises only simple loops, at half the width of AVX-512, and never keeps a tile of sums in registers.
These few operations let the hot loops be written in vectors. They map one to one onto LLVM's portable vector
instructions, so the same Python serves x86 and Arm. A scalar operand is repeated across the lanes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

Values: TypeAlias = Sequence[ir.Value]
Emit: TypeAlias = Callable[..., ir.Value]
Definition: TypeAlias = tuple[Signature, Emit]
"""An intrinsic is given its arguments' Numba types. It returns its signature, and a function that emits its code."""

# In compiled code an intrinsic takes and returns lanes, for which Python has no type.
intrinsic: Callable[[Callable[..., Definition | None]], Callable[..., Any]] = extending.intrinsic


def _lane_bytes() -> int:
    """The size of a `Lanes`: four registers with AVX-512, else 64 bytes. Six of them must fit in the registers."""
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
    return 256 if "+avx512f" in features else 64


LANE_BYTES = _lane_bytes()


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype} x {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


def _natural(array: types.Array) -> Lanes:
    return Lanes(array.dtype, LANE_BYTES * 8 // array.dtype.bitwidth)


def _indices(values: Sequence[int]) -> ir.Value:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), list(values))


def _broadcast(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, given: types.Type, lanes: Lanes
) -> ir.Value:
    if isinstance(given, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, lanes.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _indices([0] * lanes.count))


def _lanewise(emit: Emit, *operands: types.Type) -> Definition:
    """The signature and code of an operation on lanes and scalars."""
    lanes = next(operand for operand in operands if isinstance(operand, Lanes))

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, value, given, lanes) for value, given in pairs))

    return lanes(*operands), generate


def _llvm(name: str) -> Emit:
    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        vector = values[0].type
        kind = ir.FunctionType(vector, [vector] * len(values))
        symbol = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), values)

    return emit


def _define_operator(function: Callable[..., object], instruction: str) -> None:
    def typer(left: types.Type, right: types.Type) -> Lanes | None:
        return next((operand for operand in (left, right) if isinstance(operand, Lanes)), None)

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        generate = _lanewise(getattr(ir.IRBuilder, instruction), *signature.args)[1]
        return generate(context, builder, signature, values)

    type_callable(function)(lambda context: typer)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _larger(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def fma(typing: object, left: types.Type, right: types.Type, addend: types.Type) -> Definition:
    """left * right + addend."""
    return _lanewise(_llvm("fmuladd"), left, right, addend)


@intrinsic
def magnitude(typing: object, value: types.Type) -> Definition:
    return _lanewise(_llvm("fabs"), value)


@intrinsic
def larger(typing: object, left: types.Type, right: types.Type) -> Definition:
    """The maximum; `right` where either is NaN."""
    return _lanewise(_larger, left, right)


@intrinsic
def smaller(typing: object, left: types.Type, right: types.Type) -> Definition:
    """The minimum; `right` where either is NaN."""
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), left, right)


@intrinsic
def if_greater(
    typing: object, left: types.Type, right: types.Type, then: types.Type, otherwise: types.Type
) -> Definition:
    """`then` in the lanes where left > right, and `otherwise` in the rest."""

    def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return _lanewise(emit, left, right, then, otherwise)


@intrinsic
def times_power_of_two(typing: object, value: types.Type, power: types.Type) -> Definition:
    """value * 2**n, where the low bits of `power` hold the integer n: it is added to the exponent field."""
    bits = value.dtype.bitwidth
    integers = ir.VectorType(ir.IntType(bits), value.count)
    shift = ir.Constant(integers, [23 if bits == 32 else 52] * value.count)

    def emit(builder: ir.IRBuilder, a: ir.Value, n: ir.Value) -> ir.Value:
        exponent = builder.shl(builder.bitcast(n, integers), shift)
        return builder.bitcast(builder.add(builder.bitcast(a, integers), exponent), a.type)

    return _lanewise(emit, value, power)


@intrinsic
def largest(typing: object, lanes: Lanes) -> Definition:
    """The maximum across the lanes, as a scalar."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        vector, count = values[0], lanes.count
        while count > 1:
            count //= 2
            halves = (builder.shuffle_vector(vector, vector, _indices(range(at, at + count))) for at in (0, count))
            vector = _larger(builder, *halves)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), generate


@intrinsic
def width(typing: object, array: types.Array) -> Definition:
    """How many of the array's elements make one `Lanes`: a constant."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, _natural(array).count)


@intrinsic
def filled(typing: object, array: types.Array, value: types.Type) -> Definition:
    """Lanes of the array's type that all hold the value."""
    lanes = _natural(array)
    return lanes(array, value), lambda context, builder, _, values: _broadcast(
        context, builder, values[1], value, lanes
    )


def _address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values, vector: ir.Type
) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


def _loader(lanes: Lanes) -> Emit:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.load(_address(context, builder, signature, values, context.get_value_type(lanes)), align=1)

    return generate


@intrinsic
def load(typing: object, array: types.Array, offset: types.Type) -> Definition:
    """The lanes that start `offset` elements into a contiguous array. Bounds are not checked."""
    return _natural(array)(array, offset), _loader(_natural(array))


@intrinsic
def load_wide(typing: object, array: types.Array, offset: types.Type, like: types.Type) -> Definition:
    """As `load`, but with as many lanes as the narrower array `like` would give."""
    lanes = Lanes(array.dtype, _natural(like).count)
    return lanes(array, offset, like), _loader(lanes)


@intrinsic
def store(typing: object, array: types.Array, offset: types.Type, lanes: Lanes) -> Definition | None:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=1)

    return (types.none(array, offset, lanes), generate) if lanes.dtype == array.dtype else None


@intrinsic
def widened(typing: object, lanes: Lanes) -> Definition:
    """The same values as float64."""
    wide = Lanes(types.float64, lanes.count)

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return values[0] if lanes == wide else builder.fpext(values[0], context.get_value_type(wide))

    return wide(lanes), generate


@intrinsic
def aligned(typing: object, array: types.Array) -> Definition:
    """How many elements to skip to reach the start of a cache line. Lanes that straddle two load at half speed."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        word = context.get_value_type(types.intp)
        address = builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, word)
        return builder.udiv(builder.and_(builder.neg(address), word(63)), word(array.dtype.bitwidth // 8))

    return types.intp(array), generate


@intrinsic
def prefetch(typing: object, array: types.Array, offset: types.Type) -> Definition:
    """Start to load the cache line of this element. An offset out of bounds does no harm."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        address, word = _address(context, builder, signature, values, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # Read data into the second-level cache.

    return types.none(array, offset), generate


@intrinsic
def take_ticket(typing: object, counter: types.Type) -> Definition:
    """Add one to counter[0], atomically, and return what it was. Threads share out a loop this way."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        data = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), generate
