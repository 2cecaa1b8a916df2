"""A stand-in for CUDA's driver, which runs the code that was compiled for a GPU on the CPU, one thread at a time.

A kernel is compiled to machine code for a real GPU, and what runs here is the LLVM IR that NVIDIA's compiler was given.
Each thread is a greenlet, which runs as far ahead of the others as it can, so a missing barrier gives wrong results.
It says nothing about speed, NVIDIA's compiler, or the real driver.
"""

import ctypes
import re
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver
from greenlet import getcurrent, greenlet
from llvmlite import binding
from numba.cuda import dispatcher
from numba.cuda.cudadrv import nvvm

from fieldwalk.compute.cuda import compiler, gpu

CAPABILITY = (9, 0)
WARP = 32
GUARD = np.full(256, 0xA5, np.uint8)  # On either side of each allocation
SUCCESS = driver.CUresult.CUDA_SUCCESS
BUTTERFLY = 3  # The mode of a shuffle that takes an XOR of lanes. Mode 0 takes a lane.
C_TYPES = {"i8": ctypes.c_int8, "i32": ctypes.c_int32, "double": ctypes.c_double, "float": ctypes.c_float}

# NVVM's intrinsics, in terms of one call back into Python, by its index in `Block.OPERATIONS`.
RUNTIME = """
declare i32 @emulate(i32, i32, i32, i32, i32)
@registers = external global [3 x i32]
define {i32, i1} @gpu.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %lane, i32 %clamp) {
  %found = call i32 @emulate(i32 0, i32 %mask, i32 %mode, i32 %value, i32 %lane)
  %pair = insertvalue {i32, i1} {i32 0, i1 true}, i32 %found, 0
  ret {i32, i1} %pair
}
define {i32, i1} @gpu.vote.sync(i32 %mask, i32 %mode, i1 %predicate) {
  %wide = zext i1 %predicate to i32
  %found = call i32 @emulate(i32 1, i32 %mask, i32 %mode, i32 %wide, i32 0)
  %any = trunc i32 %found to i1
  %pair = insertvalue {i32, i1} zeroinitializer, i1 %any, 1
  ret {i32, i1} %pair
}
define void @gpu.bar.warp.sync(i32 %mask) {
  call i32 @emulate(i32 2, i32 %mask, i32 0, i32 0, i32 0)
  ret void
}
define void @gpu.barrier0() {
  call i32 @emulate(i32 3, i32 0, i32 0, i32 0, i32 0)
  ret void
}
declare float @llvm.fabs.f32(float)
define float @__nv_fabsf(float %x) {
  %y = call float @llvm.fabs.f32(float %x)
  ret float %y
}
declare double @llvm.fabs.f64(double)
define double @__nv_fabs(double %x) {
  %y = call double @llvm.fabs.f64(double %x)
  ret double %y
}
declare float @llvm.minnum.f32(float, float)
define float @__nv_fminf(float %x, float %y) {
  %z = call float @llvm.minnum.f32(float %x, float %y)
  ret float %z
}
"""
REGISTER_READER = """
define i32 @gpu.read.ptx.sreg.{name}.x() {{
  %value = load volatile i32, ptr getelementptr ([3 x i32], ptr @registers, i32 0, i32 {index})
  ret i32 %value
}}
define i32 @gpu.read.ptx.sreg.{name}.y() {{ ret i32 poison }}
define i32 @gpu.read.ptx.sreg.{name}.z() {{ ret i32 poison }}
"""
RUNTIME += "".join(REGISTER_READER.format(name=name, index=i) for i, name in enumerate(["tid", "ctaid", "nctaid"]))
REGISTERS = (ctypes.c_int32 * 3)()


class Block:
    """The threads of one block."""

    running = None

    def __init__(self, n_threads):
        self.n_threads = n_threads
        self.scheduler = getcurrent()
        self.ready = []
        self.arrivals = defaultdict(dict)

    def run(self, function, arguments):
        Block.running = self
        threads = [greenlet(lambda _: function(*arguments)) for _ in range(self.n_threads)]
        self.ready = [(number, None) for number in reversed(range(self.n_threads))]
        while self.ready:
            number, values = self.ready.pop()
            REGISTERS[0] = number
            threads[number].switch(values)
        assert all(thread.dead for thread in threads), "some threads wait for others that never come"

    def meet(self, place, size, value):
        """Wait until `size` threads have come to `place`, and return the value that each brought."""
        arrivals = self.arrivals[place]
        arrivals[REGISTERS[0]] = value
        if len(arrivals) == size:
            del self.arrivals[place]
            self.ready += [(number, arrivals) for number in arrivals]
        return self.scheduler.switch()

    def meet_in_warp(self, operation, mask, value):
        return self.meet((operation, REGISTERS[0] // WARP, mask), (mask & 0xFFFFFFFF).bit_count(), value)

    def shuffle(self, mask, mode, value, lane):
        own = REGISTERS[0]
        return self.meet_in_warp("shuffle", mask, value)[own ^ lane if mode == BUTTERFLY else own - own % WARP + lane]

    def vote_any(self, mask, mode, value, _):
        return any(self.meet_in_warp("vote", mask, value).values())

    def sync_warp(self, mask, *_):
        return len(self.meet_in_warp("sync", mask, None))

    def sync_block(self, *_):
        return len(self.meet("block", self.n_threads, None))

    OPERATIONS = (shuffle, vote_any, sync_warp, sync_block)


@ctypes.PYFUNCTYPE(*[ctypes.c_int32] * 6)
def emulate(operation, *arguments):
    return Block.OPERATIONS[operation](Block.running, *arguments)


def for_host(modules, entry):
    """The entry of a kernel's NVVM modules, as a function that Python can call, and the types of its parameters."""
    machine = binding.Target.from_default_triple().create_target_machine(opt=0)
    linked = binding.parse_assembly(RUNTIME)
    for text in modules:
        text = re.sub(r"^(target |@\"?llvm\.used).*", "", text.replace("llvm.nvvm.", "gpu."), flags=re.MULTILINE)
        linked.link_in(binding.parse_assembly(text))
    binding.add_symbol("emulate", ctypes.cast(emulate, ctypes.c_void_p).value)
    binding.add_symbol("registers", ctypes.addressof(REGISTERS))
    undefined = {function.name for function in linked.functions if function.is_declaration}
    assert all(name == "emulate" or name.startswith("llvm.") for name in undefined), undefined
    types = [C_TYPES.get(str(argument.type), ctypes.c_int64) for argument in linked.get_function(entry).arguments]
    engine = binding.create_mcjit_compiler(linked, machine)
    engine.finalize_object()
    call = ctypes.PYFUNCTYPE(None, *types)(engine.get_function_address(entry))
    return SimpleNamespace(call=call, types=types, engine=engine)


class Driver:
    """The calls of `cuda.bindings.driver` that fieldwalk makes."""

    CUresult = driver.CUresult
    CUdevice_attribute = driver.CUdevice_attribute

    def __init__(self):
        self.free_bytes = 2**30
        self.allocations = {}
        self.modules = []

    def succeed(self, *_):
        return SUCCESS, None

    cuInit = cuDeviceGet = cuDevicePrimaryCtxRetain = cuCtxPushCurrent = cuCtxPopCurrent = cuCtxSynchronize = succeed

    def cuDriverGetVersion(self):
        return SUCCESS, 13_000

    def cuDeviceGetAttribute(self, attribute, _):
        return SUCCESS, CAPABILITY[attribute.name.endswith("MINOR")]

    def cuMemGetInfo(self):
        return SUCCESS, self.free_bytes, self.free_bytes

    def cuMemAlloc(self, n_bytes):
        memory = np.concatenate([GUARD, np.full(n_bytes, 0xFF, np.uint8), GUARD])  # As floats, those are NaN.
        address = memory.ctypes.data + len(GUARD)
        self.allocations[address] = memory
        return SUCCESS, address

    def cuMemFree(self, address):
        del self.allocations[address]
        return (SUCCESS,)

    def cuMemsetD8(self, address, value, n_bytes):
        return self.succeed(ctypes.memset(address, value, n_bytes))

    def cuMemcpyHtoD(self, target, source, n_bytes):
        return self.succeed(ctypes.memmove(target, source, n_bytes))

    cuMemcpyDtoH = cuMemcpyHtoD

    def cuModuleLoadData(self, cubin):
        assert cubin.startswith(b"\x7fELF")
        return SUCCESS, cubin

    def cuModuleGetFunction(self, cubin, entry):
        assert entry in cubin
        return SUCCESS, for_host(self.modules, entry.decode())

    def cuLaunchKernel(self, function, n_blocks, _y, _z, n_threads, _v, _w, shared_bytes, stream, parameters, extra):
        addresses = (ctypes.c_uint64 * len(function.types)).from_address(parameters)
        arguments = [kind.from_address(address) for kind, address in zip(function.types, addresses)]
        for block in reversed(range(n_blocks)):
            REGISTERS[1:] = block, n_blocks
            Block(n_threads).run(function.call, arguments)
        for memory in list(self.allocations.values()):
            assert (memory[: len(GUARD)] == GUARD).all() and (memory[-len(GUARD) :] == GUARD).all()
        return (SUCCESS,)


def emulated_gpu(monkeypatch):
    """A `Gpu` over the stand-in. It keeps no kernels on disk, since it needs their IR."""
    stand_in = Driver()
    compile_ir = nvvm.compile_ir

    def keep_modules(modules, **options):
        stand_in.modules = modules
        return compile_ir(modules, **options)

    monkeypatch.setattr(nvvm, "compile_ir", keep_modules)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=CAPABILITY))
    monkeypatch.setattr(compiler, "cached_binary", lambda kernel, types, processor, build: build())
    monkeypatch.setattr(gpu, "driver", stand_in)
    return gpu.Gpu()
