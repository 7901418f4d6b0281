"""A vector of floats as a Numba type, so that a CPU kernel says what stays in registers.

LLVM's own vectoriser gives up on loops with many sums or arrays, and leaves the end of each short row to scalar code.
Vectors take + - * and comparisons, with each other or a scalar, `min`, `max`, and the functions below. What is
emitted is portable LLVM, with no instruction of any one CPU.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = numba.config.CPU_FEATURES
WIDTH = 16 if "+avx512f" in (binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES) else 8
_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_BIT = ir.IntType(1)
_FLOATS, _INTS, _BITS = (ir.VectorType(kind, WIDTH) for kind in (_FLOAT, _INT, _BIT))


class _Vector(types.Type):
    pass


_floats = _Vector("lanes")
_mask = _Vector("mask")


@register_model(_Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _floats else _BITS)


def _indices(values: Any) -> Any:
    listed = list(values)
    return ir.Constant(ir.VectorType(_INT, len(listed)), listed)


def _repeated(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, WIDTH), None), value, _INT(0))
    return builder.shuffle_vector(one, one, _indices([0] * WIDTH))


def _vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value if isinstance(kind, _Vector) else _repeated(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)


def _define(function: Any, result: _Vector, emit: Callable[..., Any]) -> None:
    def typer(a: Any, b: Any) -> _Vector | None:
        return result if _floats in (a, b) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_vectors(context, builder, signature.args, values))

    type_callable(function)(lambda _: typer)
    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *kinds)(lower)


for _name in "add", "sub", "mul":
    for _function in getattr(operator, _name), getattr(operator, f"i{_name}"):
        _define(_function, _floats, lambda b, x, y, name=_name: getattr(b, f"f{name}")(x, y, flags=["contract"]))
for _function, _relation in (operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">="):
    _define(_function, _mask, lambda b, x, y, relation=_relation: b.fcmp_ordered(relation, x, y))
_define(min, _floats, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_define(max, _floats, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


def _first(context: Any, builder: Any, kind: Any, count: Any) -> Any:
    return builder.icmp_signed(
        "<", _indices(range(WIDTH)), _repeated(builder, context.cast(builder, count, kind, types.int32))
    )


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Of an index into a contiguous array, as if it were flat. Nothing checks it."""
    start = context.make_array(kinds[0])(context, builder, values[0]).data
    return builder.gep(start, [context.cast(builder, values[1], kinds[1], types.intp)], inbounds=True)


def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The sum of the loads at each index, between the array and the count. Integers are added before they are cast."""
    (array, *kinds, count) = signature.args
    floats = signature.args[0].dtype == types.float32
    kind = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
    wanted = _first(context, builder, count, values[-1])
    name = f"masked.load.v{WIDTH}{'f' if floats else 'i'}{array.dtype.bitwidth}.p0"
    loads = []
    for index, at in zip(kinds, values[1:-1], strict=True):
        start = builder.bitcast(_address(context, builder, (array, index), (values[0], at)), kind.as_pointer())
        loads.append(_call(builder, name, kind, start, _INT(1), wanted, ir.Constant(kind, None)))
    if floats:
        return reduce(builder.fadd, loads)
    return builder.sitofp(reduce(builder.add, [builder.zext(load, _INTS) for load in loads]), _FLOATS)


def _readable(array: Any) -> bool:
    return bool(array.layout == "C" and array.dtype in (types.uint8, types.uint16, types.float32))


def _load_some(_: Any, array: Any, at: Any, count: Any) -> Any:
    """`count` values from `at` on, as floats, and then zeros."""
    return (_floats(array, at, count), _read) if _readable(array) else None


def _load_sum(_: Any, array: Any, at: Any, also_at: Any, count: Any) -> Any:
    return (_floats(array, at, also_at, count), _read) if _readable(array) else None


def _store_some(_: Any, array: Any, at: Any, vector: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        where = builder.bitcast(_address(context, builder, signature.args, values), _FLOATS.as_pointer())
        wanted = _first(context, builder, signature.args[3], values[3])
        _call(builder, f"masked.store.v{WIDTH}f32.p0", ir.VoidType(), values[2], where, _INT(1), wanted)
        return context.get_dummy_value()

    writeable = array.layout == "C" and array.dtype == types.float32
    return (types.none(array, at, vector, count), emit) if writeable else None


def _zeros(_: Any) -> Any:
    return _floats(), lambda *_: ir.Constant(_FLOATS, [0.0] * WIDTH)


def _where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*_vectors(context, builder, signature.args, values))

    return _floats(mask, a, b), emit


def _sqrt(_: Any, a: Any) -> Any:
    kind, name = (_FLOATS, f"sqrt.v{WIDTH}f32") if a == _floats else (None, f"sqrt.f{a.bitwidth}")
    return a(a), lambda _, builder, __, values: _call(builder, name, kind or values[0].type, *values)


def _whole(_: Any, a: Any) -> Any:
    return _floats(a), lambda _, builder, __, values: builder.sitofp(builder.fptosi(values[0], _INTS), _FLOATS)


def _fold(builder: Any, vector: Any, by: int) -> Any:
    return builder.fadd(vector, builder.shuffle_vector(vector, vector, _indices(k ^ by for k in range(WIDTH))))


def _fours(_: Any, a: Any) -> Any:
    """The sum of each four lanes, in the first quarter of the vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = _fold(builder, _fold(builder, values[0], 1), 2)
        return builder.shuffle_vector(sums, sums, _indices(4 * k % WIDTH for k in range(WIDTH)))

    return _floats(a), emit


def _total(_: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        for power in range(1, WIDTH.bit_length()):
            sums = _fold(builder, sums, WIDTH >> power)
        return builder.extract_element(sums, _INT(0))

    return types.float32(a), emit


def _around(_: Any, left: Any, middle: Any, right: Any) -> Any:
    """`middle` as it would be loaded from 1 before, 1 after, 2 before, and so on to 3 after."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slides = [
            builder.shuffle_vector(*values[side : side + 2], _indices(range(start, start + WIDTH)))
            for k in (1, 2, 3)
            for side, start in ((0, WIDTH - k), (1, k))
        ]
        return context.make_tuple(builder, signature.return_type, slides)

    return UniTuple(_floats, 6)(left, middle, right), emit


def _flip(_: Any, a: Any, by: Any) -> Any:
    """`a`, negated where the sign bit of `by` is set."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, signs = (builder.bitcast(value, _INTS) for value in _vectors(context, builder, signature.args, values))
        return builder.bitcast(builder.xor(bits, builder.and_(signs, _indices([-(2**31)] * WIDTH))), _FLOATS)

    return _floats(a, by), emit


def _pair_at(_: Any, image: Any, rows: Any, columns: Any) -> Any:
    """Each lane reads its two floats as one word. Such loads, one by one, beat the CPU's own gather."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(image)(context, builder, values[0])
        word = ir.DoubleType()
        stride = _repeated(builder, builder.trunc(builder.extract_value(array.shape, 1), _INT))
        places = builder.add(builder.mul(builder.fptosi(values[1], _INTS), stride), builder.fptosi(values[2], _INTS))
        spilled = cgutils.alloca_once(builder, _INTS)
        builder.store(places, spilled).volatile = True
        halves = [ir.Constant(ir.VectorType(word, WIDTH // 2), None)] * 2
        for lane in range(WIDTH):
            place = builder.load_atomic(
                builder.gep(builder.bitcast(spilled, _INT.as_pointer()), [_INT(lane)]), "monotonic", 4
            )
            start = builder.gep(array.data, [builder.zext(place, cgutils.intp_t)])
            pair = builder.load(builder.bitcast(start, word.as_pointer()), align=4)
            half, slot = divmod(lane, WIDTH // 2)
            halves[half] = builder.insert_element(halves[half], pair, _INT(slot))
        low, high = (builder.bitcast(half, _FLOATS) for half in halves)
        sides = [builder.shuffle_vector(low, high, _indices(range(side, 2 * WIDTH, 2))) for side in (0, 1)]
        return context.make_tuple(builder, signature.return_type, sides)

    return UniTuple(_floats, 2)(image, rows, columns), emit


load_some, load_sum, store_some = map(intrinsic, (_load_some, _load_sum, _store_some))
fours, total, around, flip = map(intrinsic, (_fours, _total, _around, _flip))


def _load(array: Any, at: int) -> Any:
    return load_some(array, at, WIDTH)


def _store(array: Any, at: int, vector: Any) -> None:
    store_some(array, at, vector, WIDTH)


# What these names of `team` mean on the CPU.
NAMES = {
    "VECTOR_STEP": WIDTH,
    "load": _load,
    "store": _store,
    **{function.__name__[1:]: intrinsic(function) for function in (_zeros, _where, _sqrt, _whole, _pair_at)},
}
