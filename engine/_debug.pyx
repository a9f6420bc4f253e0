# cython: language_level=3, cdivision=True, wraparound=False, auto_pickle=False
# cython: boundscheck=True, initializedcheck=True, show_performance_hints=False
"""The kernel, compiled with every index and row offset checked."""

cdef enum:
    CHECKED = 1

include "native/kernel.pxi"
