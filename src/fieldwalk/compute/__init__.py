"""What kernels are made of: compilation, SIMD lanes, random streams and threads.

To write a kernel, read `jit`, `lanes` and `memory`; to share it among threads, `workers`; to debug it, `bounds`;
to run it on a GPU, `teams` and `devices`.
"""
