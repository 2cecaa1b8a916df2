"""Visiting the few lanes in which a mask holds, through a word with one bit for each lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fieldwalk.compute.codegen import INT64_IR, MASK, WIDTH


@intrinsic
def mask_bits(typing_context: Any, mask: Any) -> Any:
    """The integer whose bit k is lane k of the mask."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(WIDTH)), INT64_IR)

    return types.int64(MASK), emit


@intrinsic
def lowest_bit(typing_context: Any, word: Any) -> Any:
    """The position of the lowest bit that is set, or 64 if none is."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero_is_undefined = ir.IntType(1)(0)
        return builder.cttz(args[0], zero_is_undefined)

    return types.int64(types.int64), emit
