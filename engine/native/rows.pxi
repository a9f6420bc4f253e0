# Tables of vectors, and the only place where a row number becomes an address.

cimport cython
from libc.stdint cimport int64_t

from engine.errors import RowAccessError

cdef extern from "<sys/mman.h>":
    const int C_MAP_NORESERVE "MAP_NORESERVE"

# The mmap module has this flag only from Python 3.13 on.
MAP_NORESERVE = C_MAP_NORESERVE

# NULL, unless defects.pxi has been asked to install narrow arithmetic.
cdef int64_t (*faulty_offset)(int64_t, int64_t) noexcept nogil
faulty_offset = NULL


@cython.final
cdef class Table:
    """A float32 matrix, pinned while the kernel holds its address."""

    cdef const float[:, ::1] pinned
    cdef float* data
    cdef int64_t rows, width
    cdef str name

    def __init__(self, str name, array, bint writable):
        if writable and not array.flags.writeable:
            raise ValueError(f"{name} is read-only: load the model without mmap='r' to train it")
        self.pinned = array
        self.name = name
        self.rows, self.width = array.shape
        self.data = <float*>&self.pinned[0, 0]

    cdef inline float* row(self, int64_t index) except NULL nogil:
        cdef int64_t offset
        if CHECKED and not 0 <= index < self.rows:
            self.refuse(index, 0)
        # No overflow: the index is below `rows`, and the guards hold rows x width within int64.
        offset = index * self.width
        if faulty_offset != NULL:
            offset = faulty_offset(index, self.width)
        if CHECKED and offset != index * self.width:
            self.refuse(index, offset)
        return self.data + offset

    cdef int refuse(self, int64_t index, int64_t offset) except -1 with gil:
        raise RowAccessError(self.name, index, self.rows, self.width, offset)
