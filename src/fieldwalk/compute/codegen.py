"""Numba's types for lanes, and helpers for the modules that generate LLVM code.

Numba has no vector types, so `lanes` and `memory` write the instructions themselves. Each operation is an
*intrinsic*, which runs while a kernel is compiled, in two stages::

    @intrinsic
    def operation(typing_context, x):                # 1. Typing: `x` is the Numba type of the argument.
        def emit(context, builder, signature, args):  # 2. Lowering: `args` are LLVM values.
            return builder.fneg(args[0])              #    `builder` appends instructions to the kernel.

        return FLOATS(x), emit                        # Calling a type makes a signature: result(arguments).

So the Python loops and conditions in an `emit` are gone by the time that the kernel runs. Names that end in `_IR`
are LLVM types. `builder.gep(pointer, [i])` is LLVM's `pointer + i`.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import models, register_model

WIDTH = 16
"""The number of lanes. Sixteen float32 values fill a cache line, and an AVX-512 register."""

INT32_IR = ir.IntType(32)
INT64_IR = ir.IntType(64)
FLOATS_IR = ir.VectorType(ir.FloatType(), WIDTH)
INTS_IR = ir.VectorType(INT32_IR, WIDTH)
LONGS_IR = ir.VectorType(INT64_IR, WIDTH)
MASK_IR = ir.VectorType(ir.IntType(1), WIDTH)


class Vector(types.Type):
    """The Numba type of `WIDTH` values of the scalar type `dtype`."""

    def __init__(self, dtype: Any, llvm_type: Any) -> None:
        self.dtype = dtype
        self.llvm_type = llvm_type
        super().__init__(f"lanes({dtype})")


FLOATS = Vector(types.float32, FLOATS_IR)
INTS = Vector(types.int32, INTS_IR)
MASK = Vector(types.boolean, MASK_IR)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba to hold a `Vector` as one LLVM value."""

    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def declare_typing(operation: Any, signature_for: Callable[[tuple[Any, ...]], Any]) -> None:
    """Let kernels apply an operator to new types. `signature_for(argument_types)` is None where it does not apply.

    Numba's `overload` could do this too, but it would compile a separate function for each operator and type.
    """

    class Template(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            return signature_for(args)

    infer_global(operation)(Template)


def constant(vector_ir: Any, value: float) -> Any:
    """A vector with the Python number `value` in every lane."""
    return ir.Constant(vector_ir, [value] * WIDTH)


def call(builder: Any, name: str, result_ir: Any, *arguments: Any) -> Any:
    """Call one of LLVM's built-in functions, or a symbol that was registered with LLVM."""
    function_ir = ir.FunctionType(result_ir, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_ir, name)
    return builder.call(function, arguments)


def shuffle(builder: Any, x: Any, y: Any, order: Iterable[int]) -> Any:
    """`concatenate([x, y])[order]`, where the order is known at compile time."""
    indices = list(order)
    return builder.shuffle_vector(x, y, ir.Constant(ir.VectorType(INT32_IR, len(indices)), indices))


def broadcast(builder: Any, scalar: Any) -> Any:
    """A vector with the LLVM value `scalar` in every lane."""
    undefined = ir.Constant(ir.VectorType(scalar.type, WIDTH), None)
    in_first_lane = builder.insert_element(undefined, scalar, INT32_IR(0))
    return shuffle(builder, in_first_lane, in_first_lane, [0] * WIDTH)


def as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector_type: Vector) -> Any:
    """`value` if it is a vector already, or else the scalar converted to `vector_type.dtype` and broadcast."""
    if isinstance(value_type, Vector):
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    holds_one_lane = context.get_value_type(vector_type) == scalar.type  # As a thread of a GPU does
    return scalar if holds_one_lane else broadcast(builder, scalar)


def spill(builder: Any, vector: Any) -> Any:
    """Copy a vector to the stack, and return a pointer to its first element.

    Loading the elements from memory is cheaper than extracting them from a register. LLVM would turn the loads
    back into extractions, so the pointer passes through an empty piece of assembly, which hides where it points.
    """
    slot = cgutils.alloca_once(builder, vector.type)
    builder.store(vector, slot)
    identity_ir = ir.FunctionType(vector.type.element.as_pointer(), [slot.type])
    output_is_input = "=r,0"  # The output is a register, and the input is in that same register.
    return builder.asm(identity_ir, "", output_is_input, [slot], side_effect=False)


def load_scalars(builder: Any, pointer: Any) -> list[Any]:
    """The `WIDTH` values at `pointer`, loaded one by one."""
    return [builder.load(builder.gep(pointer, [INT64_IR(lane)])) for lane in range(WIDTH)]
