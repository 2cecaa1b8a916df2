"""Lanes that are stored in narrower types, words that hold bits or four bytes, and moving lanes along by one.

Arrays are treated as flat and contiguous, as in `memory`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fieldwalk.compute.bounds import CHECK_BOUNDS, array_extent, check_access, lanes_extent, pointer_extent
from fieldwalk.compute.codegen import (
    FLOATS,
    FLOATS_IR,
    INT32_IR,
    INT64_IR,
    INTS,
    INTS_IR,
    WIDTH,
    broadcast,
    call,
    load_scalars,
    shuffle,
    spill,
)

_BYTES_IR = ir.VectorType(ir.IntType(8), 4 * WIDTH)


def _address(context: Any, builder: Any, array: Any, args: Any, *, writes: bool) -> Any:
    """A pointer to the sixteen elements of the array `args[0]` from the flat index `args[1]`."""
    data = context.make_array(array)(context, builder, args[0])
    vector_ir = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
    address = builder.bitcast(builder.gep(data.data, [args[1]]), vector_ir.as_pointer())
    if CHECK_BOUNDS:
        operation = "store_lanes" if writes else "load_floats"
        access = pointer_extent(builder, address)
        check_access(context, builder, operation, array_extent(builder, data), access, writes=writes)
    return address


@intrinsic
def load_floats(typing_context: Any, array: Any, start: Any) -> Any:
    """Sixteen consecutive elements as floats, from an array of float32, of signed integers or of uint8."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_address(context, builder, array, args, writes=False), align=1)
        if array.dtype == types.float32:
            return vector
        widen = builder.sext if array.dtype.signed else builder.zext
        return builder.sitofp(widen(vector, INTS_IR), FLOATS_IR)

    return FLOATS(array, types.intp), emit


@intrinsic
def store_lanes(typing_context: Any, array: Any, start: Any, values: Any) -> Any:
    """Set sixteen consecutive elements. Floats that go into integers are rounded towards zero, and must fit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args, writes=True)
        vector = args[2]
        if array.dtype != types.float32:
            whole = builder.fptosi(vector, INTS_IR) if values == FLOATS else vector
            vector = builder.trunc(whole, ir.VectorType(context.get_data_type(array.dtype), WIDTH))
        builder.store(vector, address, align=1)

    return types.void(array, types.intp, values), emit


@intrinsic
def from_previous_lane(typing_context: Any, x: Any, first: Any) -> Any:
    """Floats in which each lane has the value of the one before it in `x`. Lane 0 has `first`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, broadcast(builder, args[1]), args[0], range(WIDTH - 1, 2 * WIDTH - 1))

    return FLOATS(FLOATS, types.float32), emit


@intrinsic
def from_next_lane(typing_context: Any, x: Any, last: Any) -> Any:
    """Floats in which each lane has the value of the one after it in `x`. Lane 15 has `last`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], broadcast(builder, args[1]), range(1, WIDTH + 1))

    return FLOATS(FLOATS, types.float32), emit


@intrinsic
def count_bits(typing_context: Any, words: Any) -> Any:
    """The number of set bits in each lane of ints."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, "llvm.ctpop.v16i32", INTS_IR, args[0])

    return INTS(INTS), emit


@intrinsic
def byte_distance(typing_context: Any, x: Any, y: Any, caps: Any) -> Any:
    """Σ min(|x − y|, cap) over the four unsigned bytes of each lane of ints. `caps` is one word of four caps."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def each_byte(name: str, first: Any, second: Any) -> Any:
            return call(builder, f"llvm.{name}.v{4 * WIDTH}i8", _BYTES_IR, first, second)

        first, second, limits = (
            builder.bitcast(words, _BYTES_IR) for words in (args[0], args[1], broadcast(builder, args[2]))
        )
        differences = builder.sub(each_byte("umax", first, second), each_byte("umin", first, second))
        words = builder.bitcast(each_byte("umin", differences, limits), INTS_IR)

        def repeated(value: int) -> Any:
            return broadcast(builder, INT32_IR(value))

        # Add neighbouring bytes into two halves, and then the halves.
        even_bytes = builder.and_(words, repeated(0x00FF00FF))
        odd_bytes = builder.and_(builder.lshr(words, repeated(8)), repeated(0x00FF00FF))
        halves = builder.add(even_bytes, odd_bytes)
        return builder.add(builder.and_(halves, repeated(0xFFFF)), builder.lshr(halves, repeated(16)))

    return INTS(INTS, INTS, types.int32), emit


@intrinsic
def gather_ints(typing_context: Any, array: Any, start: Any, index: Any) -> Any:
    """`array.flat[start + index]` as ints, for an array of integers of up to 32 bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        base = builder.gep(source.data, [args[1]])
        if CHECK_BOUNDS:
            access = lanes_extent(builder, base, args[2])
            check_access(context, builder, "gather_ints", array_extent(builder, source), access, writes=False)
        vector = ir.Constant(ir.VectorType(context.get_data_type(array.dtype), WIDTH), None)
        for lane, offset in enumerate(load_scalars(builder, spill(builder, args[2]))):
            vector = builder.insert_element(vector, builder.load(builder.gep(base, [offset])), INT32_IR(lane))
        return (builder.sext if array.dtype.signed else builder.zext)(vector, INTS_IR)

    return INTS(array, types.intp, INTS), emit


@intrinsic
def copy_transposed(
    typing_context: Any, source: Any, row: Any, column: Any, skew: Any, target: Any, start: Any, step: Any
) -> Any:
    """Set `target.flat[start + j · step + i] = source[row + i, column + skew · i + j]` for i and j below 16.

    The 2D `source` has the target's dtype, and may be a view, but each of its rows must be contiguous.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(source)(context, builder, args[0])
        vector_ir = ir.VectorType(context.get_data_type(source.dtype), WIDTH)

        def source_address(i: int, j: int) -> Any:
            y = builder.add(args[1], INT64_IR(i))
            x = builder.add(builder.add(args[2], INT64_IR(j)), builder.mul(args[3], INT64_IR(i)))
            return cgutils.get_item_pointer(context, builder, source, data, [y, x], boundscheck=CHECK_BOUNDS)

        vectors = []
        for i in range(WIDTH):
            source_address(i, WIDTH - 1)  # For its bounds check
            vectors.append(builder.load(builder.bitcast(source_address(i, 0), vector_ir.as_pointer()), align=1))
        # Interleaving the first eight vectors with the last eight, four times over, transposes them.
        half = WIDTH // 2
        orders = [[first + k // 2 + WIDTH * (k % 2) for k in range(WIDTH)] for first in (0, half)]
        for _ in range(WIDTH.bit_length() - 1):
            vectors = [shuffle(builder, vectors[i], vectors[i + half], order) for i in range(half) for order in orders]
        for j, vector in enumerate(vectors):
            place = builder.add(args[5], builder.mul(args[6], INT64_IR(j)))
            builder.store(vector, _address(context, builder, target, (args[4], place), writes=True), align=1)

    return types.void(source, types.intp, types.intp, types.intp, target, types.intp, types.intp), emit
