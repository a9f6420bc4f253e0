# cython: language_level=3, cdivision=True, wraparound=False, auto_pickle=False
# cython: boundscheck=False, initializedcheck=False
"""The kernel, compiled for speed."""

cdef enum:
    CHECKED = 0

include "native/kernel.pxi"
