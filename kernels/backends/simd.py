"""A SIMD vector of WIDTH floats as a Numba type, so that a CPU kernel can say what stays in registers.

LLVM's own vectorizer gives up on loops with many sums or arrays, and leaves the end of each short row to scalar code.
A vector supports + - *, comparisons, `min` and `max`, with another vector or a scalar, and the functions below. All of
these work only inside a compiled kernel. They emit portable LLVM code, with no instruction of any one CPU.

Most functions here are Numba intrinsics. Numba calls one at compile time, with a typing context and the *types* of the
arguments. It returns the call's signature and a function that emits the LLVM instructions, or None to refuse the types.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _choose_width() -> int:
    features = numba.config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return 16 if "+avx512f" in features else 8


WIDTH = _choose_width()  # the lanes of a vector

# LLVM's types.
_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_FLOATS = ir.VectorType(_FLOAT, WIDTH)
_INTS = ir.VectorType(_INT, WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_SIGN_BIT = -(2**31)


class _Vector(types.Type):
    """Numba's type for a vector of floats, or for the mask that comparing two of them gives."""


_float_vector = _Vector("float_vector")
_mask_vector = _Vector("mask_vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: _Vector) -> None:
        super().__init__(manager, vector_type, _FLOATS if vector_type == _float_vector else _BITS)


def _intrinsic(define: Callable[..., Any]) -> Any:
    """Apply Numba's decorator, which has no type annotations."""
    return intrinsic(define)


def _constant_ints(values: Iterable[int]) -> Any:
    listed = list(values)
    return ir.Constant(ir.VectorType(_INT, len(listed)), listed)


def _broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with `scalar` in every lane."""
    in_first_lane = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, WIDTH), None), scalar, _INT(0))
    return builder.shuffle_vector(in_first_lane, in_first_lane, _constant_ints([0] * WIDTH))


def _as_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Emit a call's arguments as vectors. Scalars are cast to float32 and broadcast."""
    vectors = []
    for value_type, value in zip(signature.args, values, strict=True):
        if isinstance(value_type, _Vector):
            vectors.append(value)
        else:
            vectors.append(_broadcast(builder, context.cast(builder, value, value_type, types.float32)))
    return vectors


def _call_llvm(builder: Any, name: str, result_type: Any, *values: Any) -> Any:
    """Emit a call to one of LLVM's built-in functions."""
    function_type = ir.FunctionType(result_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), values)


def _define_binary(function: Any, result_type: _Vector, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Teach Numba `function` for two vectors, or a vector and a scalar. `emit` takes the builder and two vectors."""

    def infer_type(a: Any, b: Any) -> _Vector | None:
        return result_type if _float_vector in (a, b) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = _as_vectors(context, builder, signature, values)
        return emit(builder, a, b)

    type_callable(function)(lambda _: infer_type)
    for operand_types in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *operand_types)(lower)


def _emit_arithmetic(instruction: str, builder: Any, a: Any, b: Any) -> Any:
    return getattr(builder, instruction)(a, b, flags=["contract"])  # which lets a multiply fuse with an add


def _emit_comparison(relation: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered(relation, a, b)


def _emit_choice(relation: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(relation, a, b), a, b)


def _define_operators() -> None:
    for plain, in_place, instruction in (
        (operator.add, operator.iadd, "fadd"),
        (operator.sub, operator.isub, "fsub"),
        (operator.mul, operator.imul, "fmul"),
    ):
        _define_binary(plain, _float_vector, partial(_emit_arithmetic, instruction))
        _define_binary(in_place, _float_vector, partial(_emit_arithmetic, instruction))
    for comparison, relation in (operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">="):
        _define_binary(comparison, _mask_vector, partial(_emit_comparison, relation))
    _define_binary(min, _float_vector, partial(_emit_choice, "<"))
    _define_binary(max, _float_vector, partial(_emit_choice, ">"))


_define_operators()


def _first_lanes(context: Any, builder: Any, count_type: Any, count: Any) -> Any:
    """Emit a mask that is set in the first `count` lanes."""
    limit = _broadcast(builder, context.cast(builder, count, count_type, types.int32))
    return builder.icmp_signed("<", _constant_ints(range(WIDTH)), limit)


def _address(context: Any, builder: Any, array_and_index_types: Any, array_and_index: Any) -> Any:
    """Emit the address of an index into a contiguous array, as if it were flat. Nothing checks the bounds."""
    array_type, index_type = array_and_index_types
    array, index = array_and_index
    start = context.make_array(array_type)(context, builder, array).data
    return builder.gep(start, [context.cast(builder, index, index_type, types.intp)], inbounds=True)


def _emit_loads(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the sum of masked loads, for arguments (array, *indices, count). Integers are added before they are cast."""
    array_type, *index_types, count_type = signature.args
    array, *indices, count = values
    holds_floats = array_type.dtype == types.float32
    loaded_type = ir.VectorType(context.get_data_type(array_type.dtype), WIDTH)
    mask = _first_lanes(context, builder, count_type, count)
    element_kind = "f" if holds_floats else "i"
    name = f"masked.load.v{WIDTH}{element_kind}{array_type.dtype.bitwidth}.p0"
    loads = []
    for index_type, index in zip(index_types, indices, strict=True):
        address = _address(context, builder, (array_type, index_type), (array, index))
        pointer = builder.bitcast(address, loaded_type.as_pointer())
        loads.append(_call_llvm(builder, name, loaded_type, pointer, _INT(1), mask, ir.Constant(loaded_type, None)))
    if holds_floats:
        return reduce(builder.fadd, loads)
    return builder.sitofp(reduce(builder.add, [builder.zext(load, _INTS) for load in loads]), _FLOATS)


def _is_loadable(array: Any) -> bool:
    return bool(array.layout == "C" and array.dtype in (types.uint8, types.uint16, types.float32))


@_intrinsic
def load_partial(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Load `count` values from `index` on, as floats. The other lanes are zero."""
    if not _is_loadable(array):
        return None
    return _float_vector(array, index, count), _emit_loads


@_intrinsic
def load_sum(_: Any, array: Any, index: Any, other_index: Any, count: Any) -> Any:
    """Return the sum of `load_partial` at two indices."""
    if not _is_loadable(array):
        return None
    return _float_vector(array, index, other_index, count), _emit_loads


@_intrinsic
def store_partial(_: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """Store the first `count` lanes of `vector`, from `index` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.bitcast(_address(context, builder, signature.args[:2], values[:2]), _FLOATS.as_pointer())
        mask = _first_lanes(context, builder, signature.args[3], values[3])
        _call_llvm(builder, f"masked.store.v{WIDTH}f32.p0", ir.VoidType(), values[2], pointer, _INT(1), mask)
        return context.get_dummy_value()

    if array.layout != "C" or array.dtype != types.float32:
        return None
    return types.none(array, index, vector, count), emit


def _add_partner_lanes(builder: Any, vector: Any, distance: int) -> Any:
    """Emit the sum of each lane k and lane k ^ `distance`, which is a power of two."""
    partners = builder.shuffle_vector(vector, vector, _constant_ints(k ^ distance for k in range(WIDTH)))
    return builder.fadd(vector, partners)


@_intrinsic
def sum_groups_of_four(_: Any, vector: Any) -> Any:
    """Return a vector whose first quarter holds the sum of each four neighbouring lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = _add_partner_lanes(builder, values[0], 1)
        fours = _add_partner_lanes(builder, pairs, 2)
        return builder.shuffle_vector(fours, fours, _constant_ints(4 * k % WIDTH for k in range(WIDTH)))

    return _float_vector(vector), emit


@_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of all lanes, as a scalar."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        for power in range(1, WIDTH.bit_length()):
            sums = _add_partner_lanes(builder, sums, WIDTH >> power)
        return builder.extract_element(sums, _INT(0))

    return types.float32(vector), emit


@_intrinsic
def shift_both_ways(_: Any, left: Any, middle: Any, right: Any) -> Any:
    """Return `middle` as it would be loaded from -1, 1, -2, 2, -3 and 3 places on, given the vectors beside it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shifted = []
        for k in 1, 2, 3:
            backwards = _constant_ints(range(WIDTH - k, 2 * WIDTH - k))
            forwards = _constant_ints(range(k, WIDTH + k))
            shifted.append(builder.shuffle_vector(values[0], values[1], backwards))
            shifted.append(builder.shuffle_vector(values[1], values[2], forwards))
        return context.make_tuple(builder, signature.return_type, shifted)

    return UniTuple(_float_vector, 6)(left, middle, right), emit


@_intrinsic
def flip_sign(_: Any, value: Any, by: Any) -> Any:
    """Return `value`, negated in the lanes where the sign bit of `by` is set."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = _as_vectors(context, builder, signature, values)
        value_bits = builder.bitcast(vectors[0], _INTS)
        signs = builder.and_(builder.bitcast(vectors[1], _INTS), _constant_ints([_SIGN_BIT] * WIDTH))
        return builder.bitcast(builder.xor(value_bits, signs), _FLOATS)

    return _float_vector(value, by), emit


# The rest are the vector forms of the functions of the same names in `portable`.


def _load(array: Any, index: int) -> Any:
    return load_partial(array, index, WIDTH)


def _store(array: Any, index: int, vector: Any) -> None:
    store_partial(array, index, vector, WIDTH)


@_intrinsic
def _zero_vector(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(_FLOATS, [0.0] * WIDTH)

    return _float_vector(), emit


@_intrinsic
def _where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*_as_vectors(context, builder, signature, values))

    return _float_vector(mask, if_true, if_false), emit


@_intrinsic
def _sqrt(_: Any, value: Any) -> Any:
    """Take the square root of a vector or of a scalar."""
    suffix = f"v{WIDTH}f32" if value == _float_vector else f"f{value.bitwidth}"

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call_llvm(builder, f"sqrt.{suffix}", values[0].type, values[0])

    return value(value), emit


@_intrinsic
def _truncate(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(builder.fptosi(values[0], _INTS), _FLOATS)

    return _float_vector(vector), emit


@_intrinsic
def _load_pair(_: Any, image: Any, rows: Any, columns: Any) -> Any:
    """Read each lane's two floats as one 64-bit word. Such loads, one by one, are faster than the CPU's own gather."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(image)(context, builder, values[0])
        stride = _broadcast(builder, builder.trunc(builder.extract_value(array.shape, 1), _INT))
        row_starts = builder.mul(builder.fptosi(values[1], _INTS), stride)
        indices = builder.add(row_starts, builder.fptosi(values[2], _INTS))
        # The indices pass through memory. A volatile store and atomic loads keep LLVM from optimizing that away.
        spilled = cgutils.alloca_once(builder, _INTS)
        builder.store(indices, spilled).volatile = True
        word = ir.DoubleType()
        halves = [ir.Constant(ir.VectorType(word, WIDTH // 2), None)] * 2
        for lane in range(WIDTH):
            index_address = builder.gep(builder.bitcast(spilled, _INT.as_pointer()), [_INT(lane)])
            index = builder.load_atomic(index_address, "monotonic", 4)
            address = builder.gep(array.data, [builder.zext(index, cgutils.intp_t)])
            pair = builder.load(builder.bitcast(address, word.as_pointer()), align=4)
            half, slot = divmod(lane, WIDTH // 2)
            halves[half] = builder.insert_element(halves[half], pair, _INT(slot))
        low = builder.bitcast(halves[0], _FLOATS)
        high = builder.bitcast(halves[1], _FLOATS)
        left_pixels = builder.shuffle_vector(low, high, _constant_ints(range(0, 2 * WIDTH, 2)))
        right_pixels = builder.shuffle_vector(low, high, _constant_ints(range(1, 2 * WIDTH, 2)))
        return context.make_tuple(builder, signature.return_type, [left_pixels, right_pixels])

    return UniTuple(_float_vector, 2)(image, rows, columns), emit


# What these names from `portable` mean in a CPU kernel.
PORTABLE_NAMES = {
    "VECTOR_STEP": WIDTH,
    "load": _load,
    "store": _store,
    "load_pair": _load_pair,
    "zero_vector": _zero_vector,
    "where": _where,
    "sqrt": _sqrt,
    "truncate": _truncate,
}
