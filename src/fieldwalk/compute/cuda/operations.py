"""The operations of `lanes`, `memory` and `teams` for a GPU, where each thread holds one lane.

Lanes have the same Numba types as on the CPU, but are held as scalars, so their operators need no second form. Memory
is laid out as on the CPU too: a vector is sixteen consecutive values, which a team reads in one transaction. Nothing
here reads past the end of an array, so the GPU's arrays have no padding.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda, types
from numba.cuda.extending import intrinsic, models, register_model

from fieldwalk.compute import lanes, memory, teams, workers
from fieldwalk.compute.aliases import Array, Buffer, Ints, Lanes
from fieldwalk.compute.codegen import FLOATS, INT32_IR, INT64_IR, INTS, WIDTH, Vector, call
from fieldwalk.compute.lanes import minimum
from fieldwalk.compute.memory.buffers import define_operator
from fieldwalk.compute.teams import TEAMS_PER_BLOCK, THREADS_PER_BLOCK

GPU_FORMS: dict[Any, Any] = {lanes.where: lanes.where, lanes.add_in_any_order: lanes.add_in_any_order}
"""The GPU's form of each of the CPU's operations that has one. The first two emit the same code for both."""

_FLOAT_IR = ir.FloatType()
_TEAM_BITS = 2**WIDTH - 1

_device_function = cuda.jit(device=True, forceinline=True)


def _replaces(operation: Any) -> Callable[[Any], Any]:
    """Decorator: compile a function as the GPU's form of `operation`."""

    def register(function: Any) -> Any:
        GPU_FORMS[operation] = _device_function(function)
        return GPU_FORMS[operation]

    return register


# Lanes


@register_model(Vector)
class _OneLaneModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type.element)


def _scalar_type(value_type: Any) -> Any:
    return value_type.dtype if isinstance(value_type, Vector) else value_type


def _converter(result_type: Vector) -> Any:
    """An intrinsic that converts lanes or a scalar to lanes of this type."""

    def convert(typing_context: Any, x: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.cast(builder, args[0], _scalar_type(x), result_type.dtype)

        return result_type(x), emit

    return intrinsic(convert)


def _unary(result_type: Vector, argument_type: Vector, emit: Callable[[Any, Any], Any]) -> Any:
    """An intrinsic of one vector, from an emitter of `(builder, x)`."""

    def typing(typing_context: Any, x: Any) -> Any:
        return result_type(argument_type), lambda context, builder, signature, args: emit(builder, args[0])

    return intrinsic(typing)


floats = GPU_FORMS[lanes.floats] = _converter(FLOATS)
ints = GPU_FORMS[lanes.ints] = _converter(INTS)
GPU_FORMS[lanes.bits] = _unary(INTS, FLOATS, lambda builder, x: builder.bitcast(x, INT32_IR))
GPU_FORMS[lanes.from_bits] = _unary(FLOATS, INTS, lambda builder, x: builder.bitcast(x, _FLOAT_IR))
GPU_FORMS[lanes.absolute] = _unary(FLOATS, FLOATS, lambda builder, x: call(builder, "__nv_fabsf", _FLOAT_IR, x))


@intrinsic
def _own(typing_context: Any, x: Any) -> Any:
    """This thread's lane of a vector, as a scalar."""
    return x.dtype(x), lambda context, builder, signature, args: args[0]


@_device_function
def _own_lane() -> int:
    return cuda.threadIdx.x & (WIDTH - 1)


@_device_function
def _team_mask() -> int:
    """A bit for each thread of this team. A warp has 32 threads, so it holds two teams."""
    return _TEAM_BITS << (cuda.threadIdx.x & WIDTH)


@_replaces(lanes.lane_numbers)
def _lane_numbers() -> Ints:
    return ints(_own_lane())


@_replaces(lanes.lane)
def _lane(x: Lanes, index: int) -> Any:
    return cuda.shfl_sync(_team_mask(), _own(x), (cuda.threadIdx.x & WIDTH) + index)


@_replaces(lanes.any_lane)
def _any_lane(mask: Any) -> bool:
    return cuda.any_sync(_team_mask(), _own(mask))


@_replaces(lanes.lane_sum)
def _lane_sum(x: Lanes) -> Any:
    total = np.float64(_own(x))
    distance = 1
    while distance < WIDTH:
        total += cuda.shfl_xor_sync(_team_mask(), total, distance)
        distance *= 2
    return total


# Memory


class _BufferType(types.Type):
    """A pointer to this thread's lane of a vector."""


_BUFFER = _BufferType("lane*")


@register_model(_BufferType)
class _BufferModel(models.PrimitiveModel):
    def __init__(self, manager: Any, buffer_type: Any) -> None:
        super().__init__(manager, buffer_type, _FLOAT_IR.as_pointer())


def _emit_advance(context: Any, builder: Any, vectors: Any, count: Any) -> Any:
    return builder.gep(vectors, [builder.mul(count, INT64_IR(WIDTH))])


def _emit_load(context: Any, builder: Any, vectors: Any, index: Any) -> Any:
    return builder.load(_emit_advance(context, builder, vectors, index))


def _emit_store(context: Any, builder: Any, vectors: Any, index: Any, value: Any) -> None:
    builder.store(value, _emit_advance(context, builder, vectors, index))


define_operator(operator.getitem, FLOATS(_BUFFER, types.intp), _emit_load)
define_operator(operator.setitem, types.void(_BUFFER, types.intp, FLOATS), _emit_store)
define_operator(operator.add, _BUFFER(_BUFFER, types.intp), _emit_advance)


@intrinsic
def _flat(typing_context: Any, array: Any) -> Any:
    """A pointer to a contiguous array's first element."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def _as_buffer(typing_context: Any, pointer: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return _BUFFER(types.CPointer(types.float32), types.intp), emit


@_replaces(memory.buffer)
def _buffer(array: Array, start: int) -> Buffer:
    return _as_buffer(_flat(array), start + _own_lane())


@_replaces(memory.load_ints)
def _load_ints(array: Array, start: int) -> Ints:
    return ints(_flat(array)[start + _own_lane()])


@_replaces(memory.load_where)
def _load_where(array: Array, start: int, mask: Any) -> Lanes:
    return floats(_flat(array)[start + _own_lane()]) if _own(mask) else floats(0)


@_replaces(memory.gather)
def _gather(array: Array, start: int, index: Ints) -> Lanes:
    return floats(_flat(array)[start + _own(index)])


@_replaces(memory.scatter)
def _scatter(array: Array, index: Ints, values: Ints) -> None:
    """Of lanes with the same index, any may win."""
    _flat(array)[_own(index)] = _own(values)


@_replaces(memory.read_rows)
def _read_rows(array: Array, rows: Ints, out: Buffer) -> None:
    start = _own(rows) * array.shape[1]
    for k in range(array.shape[1]):
        out[k] = floats(_flat(array)[start + k])


@_replaces(memory.write_rows)
def _write_rows(array: Array, rows: Ints, values: Buffer) -> None:
    start = _own(rows) * array.shape[1]
    for k in range(array.shape[1]):
        _flat(array)[start + k] = _own(values[k])


@_replaces(memory.add_rows)
def _add_rows(array: Array, rows: Ints, values: Buffer) -> None:
    start = _own(rows) * array.shape[1]
    for k in range(array.shape[1]):
        _flat(array)[start + k] += _own(values[k])


@_replaces(memory.prefetch)
def _prefetch(vector: Buffer) -> None:
    """A GPU hides latency by running other threads."""


@_replaces(memory.prefetch_rows)
def _prefetch_rows(array: Array, rows: Ints, length: int) -> None:
    pass


# Teams


@_replaces(teams.place_in_launch)
def _place_in_launch(threads: int) -> tuple[int, int]:
    thread = cuda.blockIdx.x * THREADS_PER_BLOCK + cuda.threadIdx.x
    return thread // threads, cuda.gridDim.x * THREADS_PER_BLOCK // threads


@_replaces(teams.place_in_block)
def _place_in_block() -> tuple[int, int]:
    return cuda.threadIdx.x // WIDTH, TEAMS_PER_BLOCK


@_replaces(teams.sync_lanes)
def _sync_lanes() -> None:
    cuda.syncwarp(_team_mask())


@_replaces(teams.sync_block)
def _sync_block() -> None:
    cuda.syncthreads()


@_replaces(teams.group_min)
def _group_min(x: Lanes, size: int) -> Lanes:
    distance = 1
    while distance < size:
        x = minimum(x, floats(cuda.shfl_xor_sync(_team_mask(), _own(x), distance)))
        distance *= 2
    return x


@_replaces(teams.scatter_floats)
def _scatter_floats(array: Array, start: int, index: Ints, values: Lanes) -> None:
    if _own(index) >= 0:
        _flat(array)[start + _own(index)] = _own(values)


@_replaces(workers.stopped)
def _stopped(task_counters: Array) -> bool:
    """A launch is never abandoned. The host looks at the clock between launches."""
    return False
