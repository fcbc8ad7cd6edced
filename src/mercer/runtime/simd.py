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
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mercer.runtime.numba_internals import cpu_features, ir

_HAS_AVX512 = "+avx512f" in cpu_features()

# Four sums of this size, and their operands, fit in the registers.
VECTOR_BYTES = 256 if _HAS_AVX512 else 64
MAX_LANES = VECTOR_BYTES // 4
TAG_BITS = 13
# By a float's bits: the places that 2^x looks up in a table, and the degree of its polynomial.
_EXP2_SHAPES = {32: (5, 2), 64: (4, 6)} if _HAS_AVX512 else {32: (0, 5), 64: (0, 11)}

Vector = Any
"""What a ``Lanes`` value is to the type checker."""


def padded(size: int) -> int:
    """Round up to whole vectors."""
    return -(-size // MAX_LANES) * MAX_LANES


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


def _declared(builder: Any, name: str, kind: Any, n_arguments: int) -> Any:
    """Return LLVM's function of this name, whose arguments and result are of one type."""
    known = builder.module.globals.get(name)
    return known or ir.Function(builder.module, ir.FunctionType(kind, [kind] * n_arguments), name)


def _call_llvm(builder: Any, name: str, vector: Any) -> Any:
    kind = vector.type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return builder.call(_declared(builder, name, kind, 1), [vector])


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
            low = _shuffled(builder, vector, vector, range(half))
            high = _shuffled(builder, vector, vector, range(half, 2 * half))
            vector = _BINARY[function](builder, low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return intrinsic(lambda typing_context, x: (x.dtype(x), emit))


def _exp2_coefficients(degree: int, radius: float) -> list[float]:
    """Fit (2^f - 1) / f on [-radius, radius] by a polynomial of so many terms, lowest first."""
    n_nodes = 2 * degree
    nodes = np.cos(np.pi * (np.arange(n_nodes) + 0.5) / n_nodes)
    scales = radius ** np.arange(20)
    taylor = np.array([math.log(2) ** k / math.factorial(k) for k in range(1, 21)]) * scales
    # Fitting only the series' small tail keeps the fit's own rounding out of the result.
    powers = np.vander(nodes, len(taylor), increasing=True)
    tail = np.linalg.lstsq(powers[:, :degree], powers[:, degree:] @ taylor[degree:])[0]
    return ((taylor[:degree] + tail) / scales[:degree]).tolist()


def _shuffled(builder: Any, first: Any, second: Any, picks: range) -> Any:
    return builder.shuffle_vector(
        first, second, ir.VectorType(ir.IntType(32), len(picks))(list(picks))
    )


def _look_up(builder: Any, table: list[int], indices: Any) -> Any:
    """Pick by each index's last bits from a table that fills two of AVX-512's registers."""
    element, size = indices.type.element, len(table) // 2
    register = ir.VectorType(element, size)
    name = f"llvm.x86.avx512.vpermi2var.{'d' if element.width == 32 else 'q'}.512"
    permute = _declared(builder, name, register, 3)
    parts = []
    for first in range(0, indices.type.count, size):
        own = _shuffled(builder, indices, indices, range(first, first + size))
        parts.append(builder.call(permute, [register(table[:size]), own, register(table[size:])]))
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffled(builder, low, high, both) for low, high in pairs]
    return parts[0]


def _emit_exp2(builder: Any, x: Any, floor: Any, lanes: Lanes) -> Any:
    """2^x = 2^step 2^f, where the step is x rounded to a few binary places and f is the rest."""
    width = lanes.dtype.bitwidth
    mantissa = 23 if width == 32 else 52
    places, degree = _EXP2_SHAPES[width]
    # Adding this leaves the step in the low bits.
    rounder = _constant(lanes.floats, 1.5 * 2 ** (mantissa - places))
    shifted = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(shifted, rounder))
    coefficients = [1.0, *_exp2_coefficients(degree, radius=0.5 ** (places + 1))]
    *lower, growth = (_constant(lanes.floats, each) for each in coefficients)
    for coefficient in reversed(lower):
        growth = builder.fadd(builder.fmul(growth, fraction, flags=_FUSE), coefficient, flags=_FUSE)

    step = builder.bitcast(shifted, lanes.integers)
    exponent = builder.shl(step, _constant(lanes.integers, mantissa - places))
    if places:
        # The step's places land in the mantissa, where the table makes them up to their power.
        steps = np.arange(2**places)
        powers = np.exp2(steps / 2**places).astype(f"float{width}").view(f"int{width}")
        table = (powers - (steps << (mantissa - places))).tolist()
        power = builder.add(exponent, _look_up(builder, table, step))
        result = builder.fmul(builder.bitcast(power, lanes.floats), growth)
    else:
        bits = builder.add(exponent, builder.bitcast(growth, lanes.integers))
        result = builder.bitcast(bits, lanes.floats)
    return builder.select(builder.fcmp_ordered("<", x, floor), _constant(lanes.floats, 0.0), result)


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
