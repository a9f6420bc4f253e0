# Words to numbers, without the GIL.
#
# Text arrives packed: UTF-8 in which WORD_END follows a word and LINE_END a document. Neither
# byte occurs in UTF-8, so a word may hold any character, a space included.

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

import numpy as np

cdef extern from "<endian.h>" nogil:
    uint64_t le64toh(uint64_t)

cdef extern from * nogil:
    int trailing_zeros "__builtin_ctzll"(uint64_t)
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    LINE_END = 0xFE
    GROUP = 32  # Words read ahead of their look-up, so that their cache misses overlap.

cdef struct Word:
    const uint8_t* start
    int64_t length
    uint64_t head  # Its first eight bytes, and the next three with its length. For most words
    uint32_t tail  # these are all there is to compare.
    uint64_t hash

cdef struct Slot:
    uint64_t head
    uint32_t tail  # Zero in a free slot.
    int32_t number


cdef inline Word read_word(const uint8_t* start, const uint8_t* end) noexcept nogil:
    """The word at `start`, perhaps empty. Eight bytes a step, so its length costs no branch."""
    cdef Word word = Word(start, 0, 0, 0, 0)
    cdef uint64_t ones = 0x0101010101010101ULL
    cdef uint64_t chunk, ends
    cdef int64_t size
    while True:
        chunk = ~0ULL
        if end - start >= 8:
            memcpy(&chunk, start, 8)
        else:
            memcpy(&chunk, start, end - start)
        chunk = le64toh(chunk)
        # Both end marks become zero bytes, and the lowest zero byte keeps its top bit.
        ends = ~(chunk | ones)
        ends = (ends - ones) & ~ends & (ones << 7)
        size = 8
        if ends:
            size = trailing_zeros(ends) >> 3
            chunk &= (1ULL << (8 * size)) - 1
        if word.length == 0:
            word.head = chunk
        elif word.length == 8:
            word.tail = <uint32_t>chunk << 8
        word.length += size
        word.hash = scramble(word.hash ^ chunk)
        if ends:
            word.tail |= <uint32_t>min(word.length, 255)
            return word
        start += 8


cdef grown(array, int64_t size):
    """`array`, or a longer zero-padded copy if it has fewer than `size` items."""
    array = np.asarray(array)
    if len(array) >= size:
        return array
    longer = np.zeros(max(size, 2 * len(array)), array.dtype)
    longer[:len(array)] = array
    return longer


@cython.final
cdef class Lexicon:
    """Numbers words in order of first appearance, and counts them in 64 bits.

    Any number of threads may encode at once, provided that none is counting.
    """

    cdef uint8_t[::1] slot_memory
    cdef Slot* slots  # Open addressing, at most half full.
    cdef uint64_t mask
    cdef uint8_t[::1] spellings
    cdef int64_t[::1] starts  # Word i is spellings[starts[i]:starts[i + 1]].
    cdef int64_t[::1] counts
    cdef readonly int64_t size

    def __init__(self):
        self.spellings = np.zeros(1024, np.uint8)
        self.starts = np.zeros(256, np.int64)
        self.counts = np.zeros(256, np.int64)
        self.rehash(512)

    def count(self, bytes text not None, int64_t times=1):
        """Count each word of packed text `times` times. Returns how many words it holds."""
        cdef const uint8_t* cursor = text
        cdef const uint8_t* end = cursor + len(text)
        cdef int64_t i, words = 0
        cdef Word group[GROUP]
        cdef Slot* slot
        cdef int32_t number
        while cursor < end:
            for i in range(self.read_group(&cursor, end, group)):
                if group[i].length:
                    slot = self.find(&group[i])
                    number = slot.number if slot.tail else self.add(&group[i])
                    self.counts[number] += times
                    words += 1
        return words

    def frequent(self, int64_t min_count):
        """The words seen at least `min_count` times and their counts, commonest first."""
        counts = np.asarray(self.counts)[:self.size]
        kept = np.flatnonzero(counts >= min_count)
        kept = kept[np.argsort(-counts[kept], kind="stable")]
        cdef const char* letters = <const char*>&self.spellings[0]
        cdef int64_t i
        return [letters[self.starts[i]:self.starts[i + 1]].decode() for i in kept], counts[kept]

    def encode(self, bytes text not None):
        """Packed text as (numbers of its known words, where each line ends in them, all words)."""
        numbers_array = np.empty(len(text) // 2 + 1, np.int32)
        ends_array = np.empty(len(text), np.int64)
        cdef int32_t[::1] numbers = numbers_array
        cdef int64_t[::1] ends = ends_array
        cdef const uint8_t* cursor = text
        cdef const uint8_t* end = cursor + len(text)
        cdef int64_t i, words = 0, known = 0, line = 0
        cdef Word group[GROUP]
        cdef Slot* slot
        with nogil:
            while cursor < end:
                for i in range(self.read_group(&cursor, end, group)):
                    if group[i].length:
                        slot = self.find(&group[i])
                        numbers[known] = slot.number
                        known += slot.tail != 0
                        words += 1
                    if group[i].start[group[i].length] == LINE_END:
                        ends[line] = known
                        line += 1
        return numbers_array[:known], ends_array[:line], words

    cdef inline int64_t read_group(
        self, const uint8_t** cursor, const uint8_t* end, Word* group
    ) noexcept nogil:
        cdef const uint8_t* start = cursor[0]
        cdef int64_t size = 0
        while size < GROUP and start < end:
            group[size] = read_word(start, end)
            prefetch(&self.slots[group[size].hash & self.mask])
            start += group[size].length + 1
            size += 1
        cursor[0] = start
        return size

    cdef inline Slot* find(self, const Word* word) except NULL nogil:
        """The word's slot, or the free one where it belongs."""
        cdef uint64_t place = word.hash
        cdef Slot* slot
        while True:
            slot = &self.slots[place & self.mask]
            if slot.head == word.head and slot.tail == word.tail:
                if word.length <= 11 or self.spelled(slot.number, word):
                    return slot
            elif slot.tail == 0:
                return slot
            place += 1

    cdef int spelled(self, int32_t number, const Word* word) except -1 nogil:
        cdef int64_t start = self.starts[number]
        if self.starts[number + 1] - start != word.length:
            return False
        return memcmp(&self.spellings[start], word.start, word.length) == 0

    cdef int32_t add(self, const Word* word) except -1:
        cdef int64_t number = self.size
        cdef int64_t start = self.starts[number]
        if number == INT32_MAX:
            raise OverflowError("A corpus must have fewer than 2^31 distinct words.")
        if start + word.length > self.spellings.shape[0]:
            self.spellings = grown(self.spellings, start + word.length)
        if number + 2 > self.starts.shape[0]:
            self.starts = grown(self.starts, number + 2)
            self.counts = grown(self.counts, number + 2)
        if <uint64_t>(2 * number) > self.mask:
            self.rehash(2 * (self.mask + 1))
        memcpy(&self.spellings[start], word.start, word.length)
        self.starts[number + 1] = start + word.length
        self.find(word)[0] = Slot(word.head, word.tail, <int32_t>number)
        self.size += 1
        return <int32_t>number

    cdef int rehash(self, int64_t capacity) except -1:
        cdef const uint8_t* letters = &self.spellings[0]
        cdef Word word
        cdef int32_t i
        self.slot_memory = np.zeros(capacity * sizeof(Slot), np.uint8)
        self.slots = <Slot*>&self.slot_memory[0]
        self.mask = capacity - 1
        for i in range(self.size):
            word = read_word(letters + self.starts[i], letters + self.starts[i + 1])
            self.find(&word)[0] = Slot(word.head, word.tail, i)
        return 0
