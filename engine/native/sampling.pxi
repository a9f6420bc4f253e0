# Random numbers, and constant-time draws from the noise distribution.

from libc.stdint cimport int64_t, uint32_t, uint64_t

import numpy as np


cdef inline uint64_t scramble(uint64_t bits) noexcept nogil:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    return scramble(state[0])


cdef inline int64_t below(uint64_t bits, int64_t limit) noexcept nogil:
    """A number in [0, limit) from the high half of `bits`, for a limit under 2^32."""
    return <int64_t>(((bits >> 32) * <uint64_t>limit) >> 32)


cdef void randomize(float* row, int64_t width, uint64_t seed, int64_t index) noexcept nogil:
    """A row's starting values: uniform in +-1/width, and a function of (seed, index) alone."""
    cdef uint64_t state = scramble(seed + <uint64_t>index)
    cdef float step = 1.0 / (<double>width * (1 << 23))
    cdef int64_t column
    for column in range(width):
        row[column] = (<int64_t>(next_random(&state) >> 40) - (1 << 23)) * step


def fill_initial(array, const int64_t[::1] indices, uint64_t seed):
    """Write the starting values of row `indices[i]` into `array[i]`."""
    cdef Table table = Table("initial vectors", array, True)
    cdef int64_t i
    if indices.shape[0] != table.rows:
        raise ValueError("one index is needed for each row")
    with nogil:
        for i in range(table.rows):
            randomize(table.row(i), table.width, seed, indices[i])


def alias_table(weights):
    """Walker's alias table, by Vose's method: one (threshold, alias) pair for each weight.

    To draw, pick a pair i at random, and take i if 32 random bits are below its threshold and
    its alias otherwise.
    """
    scaled = np.asarray(weights, np.float64) * (len(weights) / np.sum(weights))
    table = np.empty((len(weights), 2), np.uint32)
    table[:, 0] = 0xFFFFFFFF
    table[:, 1] = np.arange(len(weights))

    cdef double[::1] share = scaled
    cdef uint32_t[:, ::1] pairs = table
    cdef list poor = np.flatnonzero(scaled < 1).tolist()
    cdef list rich = np.flatnonzero(scaled >= 1).tolist()
    cdef int64_t taker, giver
    while poor and rich:
        taker, giver = poor.pop(), rich.pop()
        pairs[taker, 0] = <uint32_t>(share[taker] * 4294967295.0)
        pairs[taker, 1] = <uint32_t>giver
        share[giver] = (share[giver] + share[taker]) - 1
        (poor if share[giver] < 1 else rich).append(giver)
    return table
