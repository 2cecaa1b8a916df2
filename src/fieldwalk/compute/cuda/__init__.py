"""The CUDA target. It needs the `cuda` extra, and is imported only when a call asks for a GPU.

`operations` has the GPU's forms of what kernels are made of, `compiler` puts them in place of the CPU's, and `gpu`
runs the result.
"""
