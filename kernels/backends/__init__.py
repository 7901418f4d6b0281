"""The CPU and CUDA backends, and the compilers that let one function run on both."""
