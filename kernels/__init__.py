"""Arithmetic on pixels: a plain NumPy reference, and the tuned CPU and CUDA paths."""
