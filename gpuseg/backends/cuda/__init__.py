"""The CUDA form of each primitive: launchers for the files in ``kernels/``."""
