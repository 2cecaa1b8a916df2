"""The `Buffer`: a pointer to consecutive vectors of floats, for use inside kernels.

`vectors[k]` reads or writes one vector, and `vectors + k` points further on. A negative `k` goes backwards from the
pointer: it does not wrap around. In the bounds-checking mode, a `Buffer` also carries the extent of its array.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

from fieldwalk.compute.bounds import CHECK_BOUNDS, Extent, array_extent, check_access, pointer_extent
from fieldwalk.compute.codegen import FLOATS, FLOATS_IR, INT32_IR, INT64_IR, call, declare_typing

ALIGNMENT = 4
"""The bytes of alignment that loads and stores assume: a vector may start at any float32 or int32."""

_POINTER_IR = FLOATS_IR.as_pointer()
_CHECKED_POINTER_IR = ir.LiteralStructType([_POINTER_IR, INT64_IR, INT64_IR])
_POINTER, _ARRAY_START, _ARRAY_STOP = range(3)  # Its fields


class _BufferType(types.Type):
    pass


BUFFER = _BufferType("lanes*")
"""The Numba type of a `Buffer`."""


@register_model(_BufferType)
class _BufferModel(models.PrimitiveModel):
    """Tells Numba to hold a `Buffer` as one LLVM value."""

    def __init__(self, manager: Any, buffer_type: Any) -> None:
        super().__init__(manager, buffer_type, _CHECKED_POINTER_IR if CHECK_BOUNDS else _POINTER_IR)


def _pointer(builder: Any, vectors: Any) -> Any:
    return builder.extract_value(vectors, _POINTER) if CHECK_BOUNDS else vectors


def _checked_address(context: Any, builder: Any, vectors: Any, index: Any, *, writes: bool) -> Any:
    address = builder.gep(_pointer(builder, vectors), [index])
    if CHECK_BOUNDS:
        array = Extent(builder.extract_value(vectors, _ARRAY_START), builder.extract_value(vectors, _ARRAY_STOP))
        check_access(context, builder, "a Buffer", array, pointer_extent(builder, address), writes=writes)
    return address


def emit_load(context: Any, builder: Any, vectors: Any, index: Any) -> Any:
    """Emit `vectors[index]`."""
    return builder.load(_checked_address(context, builder, vectors, index, writes=False), align=ALIGNMENT)


def emit_store(context: Any, builder: Any, vectors: Any, index: Any, value: Any) -> None:
    """Emit `vectors[index] = value`."""
    builder.store(value, _checked_address(context, builder, vectors, index, writes=True), align=ALIGNMENT)


def _emit_advance(context: Any, builder: Any, vectors: Any, count: Any) -> Any:
    """Emit `vectors + count`, which may point anywhere so long as it is not read or written."""
    advanced = builder.gep(_pointer(builder, vectors), [count])
    return builder.insert_value(vectors, advanced, _POINTER) if CHECK_BOUNDS else advanced


def define_operator(operation: Any, signature: Any, emit: Any) -> None:
    """Define an operator for the type of the signature's first argument."""

    def signature_for(argument_types: tuple[Any, ...]) -> Any:
        return signature if argument_types[0] == signature.args[0] else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(context, builder, *args)

    declare_typing(operation, signature_for)
    lower_builtin(operation, *signature.args)(lower)


define_operator(operator.getitem, FLOATS(BUFFER, types.intp), emit_load)
define_operator(operator.setitem, types.void(BUFFER, types.intp, FLOATS), emit_store)
define_operator(operator.add, BUFFER(BUFFER, types.intp), _emit_advance)


@intrinsic
def buffer(typing_context: Any, array: Any, start: Any) -> Any:
    """The float32 `array`, flattened, as a `Buffer` from element `start`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        pointer = builder.bitcast(builder.gep(source.data, [args[1]]), _POINTER_IR)
        if not CHECK_BOUNDS:
            return pointer
        extent = array_extent(builder, source)
        vectors = builder.insert_value(_CHECKED_POINTER_IR(None), pointer, _POINTER)
        vectors = builder.insert_value(vectors, extent.start, _ARRAY_START)
        return builder.insert_value(vectors, extent.stop, _ARRAY_STOP)

    return BUFFER(array, types.intp), emit


def emit_prefetch(builder: Any, address: Any) -> None:
    """Emit a hint that `address` will soon be read. It cannot fault, so it is never checked."""
    byte_pointer = builder.bitcast(address, ir.IntType(8).as_pointer())
    for_reading = INT32_IR(0)
    into_every_level = INT32_IR(3)
    of_data_cache = INT32_IR(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), byte_pointer, for_reading, into_every_level, of_data_cache)


@intrinsic
def prefetch(typing_context: Any, vector: Any) -> Any:
    """Ask the processor's cache for the vector at a `Buffer`, which need not exist."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, _pointer(builder, args[0]))

    return types.void(BUFFER), emit
