"""The arithmetic on pixels: tuned kernels for the CPU and for CUDA, and a plain NumPy reference to test them against.

Start with `batch`, which drives the kernels that every frame passes through. `backends.portable` explains how one
function is compiled for both the CPU and CUDA.
"""
