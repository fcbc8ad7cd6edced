"""Explicit vectors for compiled code.

A ``Lanes`` value is a few CPU registers' worth of floats. It supports ``+ - * /``,
``max`` and ``min``, with scalars too, and the functions below. LLVM maps it to whatever the CPU
has. Left to its auto-vectoriser, it neither keeps a block of sums in registers nor vectorises
``exp`` or ``argmax``, and those are where a kernel machine spends its time.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()

# Four sums of this size, and their operands, fit in the registers.
VECTOR_BYTES = 256 if "+avx512f" in _FEATURES else 64
MAX_LANES = VECTOR_BYTES // 4
TAG_BITS = 11

Vector = Any
"""What a ``Lanes`` value is to the type checker."""


class Lanes(types.Type):
    """Numba's type for a vector of float32 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")

    @property
    def floats(self) -> Any:
        element = ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType()
        return ir.VectorType(element, self.count)

    @property
    def integers(self) -> Any:
        return ir.VectorType(ir.IntType(self.dtype.bitwidth), self.count)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.floats)


def _constant(vector_type: Any, value: float) -> Any:
    return ir.Constant(vector_type, [value] * vector_type.count)


def _broadcast(builder: Any, vector_type: Any, scalar: Any) -> Any:
    blank = ir.Constant(vector_type, ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), vector_type.count), None)
    return builder.shuffle_vector(first, blank, everywhere)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    return _broadcast(builder, lanes.floats, context.cast(builder, value, kind, lanes.dtype))


def _call_llvm(builder: Any, name: str, vector: Any) -> Any:
    kind = vector.type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = builder.module.globals.get(name)
    return builder.call(
        function or ir.Function(builder.module, ir.FunctionType(kind, [kind]), name), [vector]
    )


def _address_of_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [args[1]])


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = _address_of_item(context, builder, signature, args)
    return builder.bitcast(pointer, Lanes(signature.args[0].dtype).floats.as_pointer())


_FUSE = ("contract",)
_BINARY: dict[Any, Callable[[Any, Any, Any], Any]] = {
    operator.add: lambda builder, a, b: builder.fadd(a, b, flags=_FUSE),
    operator.sub: lambda builder, a, b: builder.fsub(a, b, flags=_FUSE),
    operator.mul: lambda builder, a, b: builder.fmul(a, b, flags=_FUSE),
    operator.truediv: lambda builder, a, b: builder.fdiv(a, b),
    max: lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b),
    min: lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b),
}


def _define_binary(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    def result_type(a: Any, b: Any) -> Lanes | None:
        return next((kind for kind in (a, b) if isinstance(kind, Lanes)), None)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        a, b = (_as_vector(context, builder, *pair, signature.return_type) for pair in pairs)
        return emit(builder, a, b)

    type_callable(function)(lambda context: result_type)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(lower)


for _function, _emit in _BINARY.items():
    _define_binary(_function, _emit)


def _unary(emit: Callable[[Any, Any, Lanes], Any]) -> Any:
    def define(typing_context: Any, x: Any) -> Any:
        return x(x), lambda context, builder, signature, args: emit(builder, args[0], x)

    return intrinsic(define)


def _reduction(function: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            picks = ir.VectorType(ir.IntType(32), half)
            low, high = (
                builder.shuffle_vector(vector, vector, picks(list(range(first, first + half))))
                for first in (0, half)
            )
            vector = _BINARY[function](builder, low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return intrinsic(lambda typing_context, x: (x.dtype(x), emit))


def _exp2_coefficients(degree: int) -> list[float]:
    """Fit 2^f on [-1/2, 1/2] by a polynomial that is exactly 1 at 0. Lowest power first."""
    n_nodes = 2 * degree
    nodes = np.cos(np.pi * (np.arange(n_nodes) + 0.5) / n_nodes) / 2
    taylor = np.array([math.log(2) ** k / math.factorial(k) for k in range(1, 21)])
    # Fitting only the series' small tail keeps the fit's own rounding out of the result.
    powers = np.vander(nodes, len(taylor), increasing=True)
    tail = np.linalg.lstsq(powers[:, :degree], powers[:, degree:] @ taylor[degree:])[0]
    return [1.0, *(taylor[:degree] + tail).tolist()]


def _emit_exp2(builder: Any, x: Any, floor: Any, lanes: Lanes) -> Any:
    degree, mantissa = (5, 23) if lanes.dtype.bitwidth == 32 else (11, 52)
    # Adding this leaves round(x) in the low bits.
    rounder = _constant(lanes.floats, 1.5 * 2**mantissa)
    shifted = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(shifted, rounder))
    *lower, power = (_constant(lanes.floats, c) for c in _exp2_coefficients(degree))
    for coefficient in reversed(lower):
        power = builder.fadd(builder.fmul(power, fraction, flags=_FUSE), coefficient, flags=_FUSE)
    exponent = builder.shl(
        builder.bitcast(shifted, lanes.integers), _constant(lanes.integers, mantissa)
    )
    result = builder.add(builder.bitcast(power, lanes.integers), exponent)
    vanishes = builder.fcmp_ordered("<", x, floor)
    return builder.select(
        vanishes, _constant(lanes.floats, 0.0), builder.bitcast(result, lanes.floats)
    )


@intrinsic
def exp2(typing_context: Any, x: Any, floor: Any) -> Any:
    """2^x to the precision of the type, for x up to 100, and 0 for x under ``floor``.

    2^floor must be a normal number of the type.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_exp2(builder, args[0], _as_vector(context, builder, args[1], floor, x), x)

    return x(x, floor), emit


def _emit_exponent(builder: Any, x: Any, lanes: Lanes) -> Any:
    mantissa, bias = (23, 127) if lanes.dtype.bitwidth == 32 else (52, 1023)
    biased = builder.lshr(builder.bitcast(x, lanes.integers), _constant(lanes.integers, mantissa))
    return builder.sitofp(builder.sub(biased, _constant(lanes.integers, bias)), lanes.floats)


exponent_of = _unary(_emit_exponent)
"""floor(log2(x)), for a normal x > 0."""
nearest_whole = _unary(lambda builder, x, lanes: _call_llvm(builder, "rint", x))
sqrt = _unary(lambda builder, x, lanes: _call_llvm(builder, "sqrt", x))
magnitude = _unary(lambda builder, x, lanes: _call_llvm(builder, "fabs", x))
sum_of = _reduction(operator.add)
max_of = _reduction(max)
min_of = _reduction(min)


@intrinsic
def lane_count(typing_context: Any, array: Any) -> Any:
    """How many of the array's items make a vector: a constant."""
    count = Lanes(array.dtype).count
    return types.int64(array), lambda context, *_: context.get_constant(types.int64, count)


@intrinsic
def splat(typing_context: Any, array: Any, value: Any) -> Any:
    """A vector of the array's type with ``value`` in every lane."""
    lanes = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[1], value, lanes)

    return lanes(array, value), emit


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    """The vector that starts ``offset`` items into a contiguous array. Bounds are unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return Lanes(array.dtype)(array, types.int64), emit


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector where ``load`` would read it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=1)

    return types.void(array, types.int64, Lanes(array.dtype)), emit


@intrinsic
def tagged(typing_context: Any, x: Any, offset: Any) -> Any:
    """Put ``offset + lane`` in each finite value's last bits, so that a maximum is an argmax."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _broadcast(builder, x.integers, builder.trunc(args[1], x.integers.element))
        tags = builder.or_(first, x.integers(list(range(x.count))))
        bits = builder.bitcast(args[0], x.integers)
        bits = builder.and_(bits, _constant(x.integers, -(1 << TAG_BITS)))
        return builder.bitcast(builder.or_(bits, tags), x.floats)

    return x(x, types.int64), emit


@intrinsic
def tag_of(typing_context: Any, value: Any) -> Any:
    """The position that ``tagged`` left in a value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(value.bitwidth))
        return builder.zext(builder.trunc(bits, ir.IntType(TAG_BITS)), ir.IntType(64))

    return types.int64(value), emit


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Start fetching an item's cache line. An offset out of bounds is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        address = builder.bitcast(_address_of_item(context, builder, signature, args), pointer)
        builder.call(function, [address, word(0), word(3), word(1)])

    return types.void(array, types.int64), emit
