"""The kernels for an NVIDIA GPU. Importing a module of this package imports Triton."""
