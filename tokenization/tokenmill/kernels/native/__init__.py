"""Compiling kernels, keeping their machine code on disk, and calling it.

This rests on Numba's internals, so that a process which finds its code on disk never imports Numba. Numba's own cache
would add at least a fifth to a small job, and a tenth to one of a gigabyte.
"""
