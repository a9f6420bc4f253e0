# The native halves of the defects in engine/defects.py. Nothing else calls into this file.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint32_t

cdef extern from "Python.h":
    # Declared with a bare pointer, so the new reference is the caller's to release.
    PyObject* PyObject_GetAttrString(object, const char*) except NULL


cdef int64_t int32_offset(int64_t row, int64_t width) noexcept nogil:
    return <int32_t>row * <int32_t>width


cdef int64_t uint32_offset(int64_t row, int64_t width) noexcept nogil:
    return <uint32_t>row * <uint32_t>width


def narrow_row_offsets(bint is_signed):
    """From now on, compute row x width in 32 bits."""
    global faulty_offset
    faulty_offset = int32_offset if is_signed else uint32_offset


def reduce_without_decref(array):
    """array.__reduce__(). The bound method is never released, and it holds the array."""
    cdef PyObject* method = PyObject_GetAttrString(array, "__reduce__")
    return (<object>method)()
