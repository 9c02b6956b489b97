"""Short vectors for compiled code: a value of type `Lanes` lives in SIMD registers.

Numba vectorises only simple loops, at half the width of AVX-512, and never keeps a tile of sums in registers.
These few operations let the hot loops say so themselves. They map one to one onto LLVM's portable vector
instructions, so the same Python serves x86 and Arm. A scalar operand is repeated across the lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


def _lane_bytes() -> int:
    """Four registers where the processor has 32 of them, else two: six such rows of sums must fit."""
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
    return 256 if "+avx512f" in features else 64


LANE_BYTES = _lane_bytes()


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype} x {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


def _natural(array: Any) -> Lanes:
    return Lanes(array.dtype, LANE_BYTES * 8 // array.dtype.bitwidth)


def _indices(values: Any) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), list(values))


def _spread(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    if isinstance(given, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, lanes.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _indices([0] * lanes.count))


def _lanewise(emit: Callable[..., Any], *operands: Any) -> tuple[Any, Callable[..., Any]]:
    """The signature and code of an operation on lanes and scalars."""
    lanes = next(operand for operand in operands if isinstance(operand, Lanes))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, value, given, lanes) for value, given in pairs))

    return lanes(*operands), generate


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        vector = values[0].type
        kind = ir.FunctionType(vector, [vector] * len(values))
        symbol = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), values)

    return emit


def _define_operator(function: Any, instruction: str) -> None:
    def typer(left: Any, right: Any) -> Lanes | None:
        return next((operand for operand in (left, right) if isinstance(operand, Lanes)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        generate = _lanewise(getattr(ir.IRBuilder, instruction), *signature.args)[1]
        return generate(context, builder, signature, values)

    type_callable(function)(lambda context: typer)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend."""
    return _lanewise(_llvm("fmuladd"), left, right, addend)


@intrinsic
def magnitude(typing: Any, value: Any) -> Any:
    return _lanewise(_llvm("fabs"), value)


@intrinsic
def larger(typing: Any, left: Any, right: Any) -> Any:
    """The maximum; `right` where either is NaN."""
    return _lanewise(_larger, left, right)


@intrinsic
def smaller(typing: Any, left: Any, right: Any) -> Any:
    """The minimum; `right` where either is NaN."""
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), left, right)


@intrinsic
def if_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where left > right, and `otherwise` in the rest."""

    def emit(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return _lanewise(emit, left, right, then, otherwise)


@intrinsic
def times_power_of_two(typing: Any, value: Any, power: Any) -> Any:
    """value * 2**n, where the low bits of `power` hold the integer n: it is added to the exponent field."""
    bits = value.dtype.bitwidth
    integers = ir.VectorType(ir.IntType(bits), value.count)
    shift = ir.Constant(integers, [23 if bits == 32 else 52] * value.count)

    def emit(builder: Any, a: Any, n: Any) -> Any:
        exponent = builder.shl(builder.bitcast(n, integers), shift)
        return builder.bitcast(builder.add(builder.bitcast(a, integers), exponent), a.type)

    return _lanewise(emit, value, power)


@intrinsic
def largest(typing: Any, lanes: Any) -> Any:
    """The maximum across the lanes, as a scalar."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, count = values[0], lanes.count
        while count > 1:
            count //= 2
            halves = (builder.shuffle_vector(vector, vector, _indices(range(at, at + count))) for at in (0, count))
            vector = _larger(builder, *halves)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), generate


@intrinsic
def width(typing: Any, array: Any) -> Any:
    """How many of the array's elements make one `Lanes`: a constant."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, _natural(array).count)


@intrinsic
def filled(typing: Any, array: Any, value: Any) -> Any:
    """Lanes of the array's type that all hold the value."""
    lanes = _natural(array)
    return lanes(array, value), lambda context, builder, _, values: _spread(context, builder, values[1], value, lanes)


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


def _loader(lanes: Lanes) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, context.get_value_type(lanes)), align=1)

    return generate


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """The lanes that start `offset` elements into a contiguous array. Bounds are not checked."""
    return _natural(array)(array, offset), _loader(_natural(array))


@intrinsic
def load_wide(typing: Any, array: Any, offset: Any, like: Any) -> Any:
    """As `load`, but with as many lanes as the narrower array `like` would give."""
    lanes = Lanes(array.dtype, _natural(like).count)
    return lanes(array, offset, like), _loader(lanes)


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=1)

    return (types.none(array, offset, lanes), generate) if lanes.dtype == array.dtype else None


@intrinsic
def widened(typing: Any, lanes: Any) -> Any:
    """The same values as float64."""
    wide = Lanes(types.float64, lanes.count)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return values[0] if lanes == wide else builder.fpext(values[0], context.get_value_type(wide))

    return wide(lanes), generate


@intrinsic
def aligned(typing: Any, array: Any) -> Any:
    """How many elements to skip to reach the start of a cache line. Lanes that straddle two load at half speed."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = context.get_value_type(types.intp)
        address = builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, word)
        return builder.udiv(builder.and_(builder.neg(address), word(63)), word(array.dtype.bitwidth // 8))

    return types.intp(array), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to load the cache line of this element. An offset out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, word = _address(context, builder, signature, values, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # to read; into the second level; data

    return types.none(array, offset), generate


@intrinsic
def take_ticket(typing: Any, counter: Any) -> Any:
    """Add one to counter[0], atomically, and return what it was. Threads share out a loop this way."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), generate
