"""A SIMD vector type for Numba kernels.

A *lanes* value is ``LANES`` float32 numbers that ``+ - * /`` act on at once. LLVM maps it to
whatever vector registers the CPU has. Its own vectoriser only takes innermost loops, which would
force one pass over memory for each step of a softmax; with lanes the class loop can be innermost.

Use it only where it pays. Against plain Numba loops that give the same bits, on an AMD EPYC with
AVX2, geodesic distances were 4 times as fast, window sums 1.7, the path filter 0.8 to 1.6 by axis,
the bilateral filter 1.2, and the products and the coupling of fibres 1.3 and 1.1. The membrane
gained nothing, and does without.

Loads and stores are unchecked, unless ``NUMBA_BOUNDSCHECK=1``, so arrays are padded to whole lanes.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from volseg.core.frame import LANES
from volseg.core.jit import helper

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    indices = ir.VectorType(ir.IntType(32), LANES)
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, indices(None))


def _vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    pairs = zip(arguments, signature.args, strict=True)
    return [_as_vector(context, builder, *pair) for pair in pairs]


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, index_kinds = signature.args[:2]
    array = context.make_array(kind)(context, builder, arguments[0])
    index = [
        context.cast(builder, value, index_kind, types.intp)
        for value, index_kind in zip(
            cgutils.unpack_tuple(builder, arguments[1]), index_kinds, strict=True
        )
    ]
    check = context.enable_boundscheck
    if check:
        last = [*index[:-1], builder.add(index[-1], index[-1].type(LANES - 1))]
        cgutils.get_item_pointer(context, builder, kind, array, last, boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index, boundscheck=check)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The lanes of a C-ordered float32 array that start at an index tuple."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4, typ=_VECTOR)

    return (_lanes(array, index), emit) if _holds_lanes(array) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """The inverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return (types.void(array, index, _lanes), emit) if _holds_lanes(array) else None


def _elementwise(build: Callable[..., Any]) -> Any:
    """An intrinsic of lanes or scalars, from a function of an IR builder and vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *_vectors(context, builder, signature, arguments))

    typers: dict[int, Callable[..., Any]] = {
        2: lambda typing, a: (_lanes(a), emit),
        3: lambda typing, a, b: (_lanes(a, b), emit),
        5: lambda typing, a, b, c, d: (_lanes(a, b, c, d), emit),
    }
    return intrinsic(typers[len(inspect.signature(build).parameters)])


splat = _elementwise(lambda ir, a: a)
# These two return the second value when either is NaN, as one x86 instruction does.
maximum = _elementwise(lambda ir, a, b: ir.select(ir.fcmp_ordered(">", a, b), a, b))
minimum = _elementwise(lambda ir, a, b: ir.select(ir.fcmp_ordered("<", a, b), a, b))
unless_nan = _elementwise(lambda ir, a, b: ir.select(ir.fcmp_ordered("ord", a, a), a, b))
if_greater = _elementwise(lambda ir, a, b, yes, no: ir.select(ir.fcmp_ordered(">", a, b), yes, no))


def _call(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(value.type, [value.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


absolute = _elementwise(lambda ir, a: _call(ir, f"llvm.fabs.v{LANES}f32", a))
root = _elementwise(lambda ir, a: _call(ir, f"llvm.sqrt.v{LANES}f32", a))


@_elementwise
def differing_bits(builder: Any, a: Any, b: Any) -> Any:
    """The Hamming distance of whole numbers from 0 to below 2²⁴."""
    whole = ir.VectorType(ir.IntType(32), LANES)
    bits = builder.xor(builder.fptosi(a, whole), builder.fptosi(b, whole))
    return builder.sitofp(_call(builder, f"llvm.ctpop.v{LANES}i32", bits), _VECTOR)


@intrinsic
def summed(typing: Any, value: Any) -> Any:
    """The sum of the lanes, taken by halves so that every CPU rounds it alike."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, width = arguments[0], LANES
        while width := width // 2:
            picks = ir.VectorType(ir.IntType(32), width)
            halves = (picks(list(range(start, start + width))) for start in (0, width))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, h) for h in halves))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(_lanes), emit


def _define(symbol: Any, instruction: str) -> None:
    """Lower an operator directly: an overload would compile one function for each use."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*_vectors(context, builder, signature, arguments))

    type_callable(symbol)(lambda typing: lambda a, b: _lanes if _lanes in (a, b) else None)
    for kinds in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(symbol, *kinds)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@helper
def falloff(cost: Any) -> Any:
    """``exp(-cost)`` of lanes from 0 up, to about 1e-5. It is 0 past a cost of 16, and for NaN."""
    small = cost * (-1 / 32)
    power = 1 + small * (1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24))))
    for _ in range(5):
        power = power * power
    return if_greater(16, cost, power, 0)
