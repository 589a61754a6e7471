"""From a kernel's source to machine code in this process. Numba is imported only if that code is not on disk yet."""
