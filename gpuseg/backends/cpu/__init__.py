"""The CPU form of each primitive, in NumPy, SciPy and Numba."""
