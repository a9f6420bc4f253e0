# Negative sampling over one batch: skip-gram, CBOW, PV-DBOW and PV-DM.
#
# All four are one step. Some input rows predict the word at a position, either each on its own or
# through their mean, against noise words that they share (Ji et al., 2016). Sharing turns a
# window's dot products into small matrix products that stay in registers.

cimport cython
from libc.math cimport exp, fabs, fmax, log1p
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t

import numpy as np

cdef extern from "simd.h" nogil:
    enum:
        TILE
        SLOTS

    ctypedef struct Simd:
        const char* name
        void (*score)(float**, int64_t, float**, int64_t, float*) noexcept nogil
        void (*gradient)(float*, int64_t, const float*, const float*) noexcept nogil
        void (*update)(float**, int64_t, float**, int64_t, const float*, int) noexcept nogil
        void (*average)(float**, int64_t, int64_t, float*, float*) noexcept nogil
        void (*spread)(float**, int64_t, int64_t, const float*, const float*) noexcept nogil

    const Simd* simd_path(int index)
    void prefetch_row(const float* row, int64_t width)

# A step takes about as long as a fetch from memory, so rows are asked for a few steps early.
cdef enum:
    STEPS_AHEAD = 2
    NOISE_AHEAD = 10
    DRAWN = 256


def simd_paths():
    """The names of the vector paths that this processor can run, slowest first."""
    names = []
    while simd_path(len(names)) != NULL:
        names.append(simd_path(len(names)).name.decode())
    return names


@cython.final
cdef class Trainer:
    """Trains on one batch, in one thread. Threads share the tables without locks."""

    cdef const Simd* simd
    cdef Table words, outputs, documents
    cdef const uint32_t[::1] keep
    cdef const uint32_t[:, ::1] noise
    cdef int64_t width, window, negative, sharing
    cdef bint pooled, frozen, compute_loss
    cdef uint64_t random
    cdef float alpha
    cdef double loss

    # Line i of the batch trains the document rows tags[tag_starts[i]:tag_starts[i + 1]].
    cdef const int64_t[::1] tags, tag_starts
    cdef uint8_t[::1] started
    cdef uint64_t document_seed

    cdef uintptr_t[::1] inputs  # Row addresses: a line's tags, then the context of a position.
    cdef int32_t[::1] drawn  # Noise words for the coming steps, from `next_drawn` on.
    cdef int64_t next_drawn
    cdef float[::1] scores
    cdef float[:, ::1] scratch

    def __init__(
        self, words, outputs, keep, noise, *, str simd, int64_t window, int64_t negative,
        int64_t sharing, bint pooled, bint frozen, bint compute_loss,
    ):
        """A `window` of 0 leaves word vectors out. If `frozen`, only documents learn.

        At most `sharing` inputs share their noise words.
        """
        self.words = Table("wv.vectors", words, not frozen)
        self.outputs = Table("syn1neg", outputs, not frozen)
        if words.shape != outputs.shape or not len(words) == len(keep) == len(noise):
            raise ValueError("wv.vectors and syn1neg must both have one row for each known word")
        if window < 0 or negative < 1 or sharing < 1 or (frozen and window and not pooled):
            raise ValueError("no such training step")
        self.simd = simd_path(simd_paths().index(simd))
        self.keep, self.noise, self.sharing = keep, noise, sharing
        self.width, self.window, self.negative = self.words.width, window, negative
        self.pooled, self.frozen, self.compute_loss = pooled, frozen, compute_loss
        self.drawn = np.zeros(DRAWN, np.int32)
        self.scores = np.zeros(sharing * SLOTS, np.float32)
        self.scratch = np.zeros((3, self.width), np.float32)

    def set_documents(self, vectors, started, uint64_t seed, tags, tag_starts):
        """Train document rows too. One that `started` doesn't mark is initialised first."""
        self.documents = Table("dv.vectors", vectors, True)
        if self.documents.width != self.width or len(started) != len(vectors):
            raise ValueError("dv.vectors must be as wide as wv.vectors and as long as dv.trained")
        self.started = started.view(np.uint8)
        self.document_seed, self.tags, self.tag_starts = seed, tags, tag_starts

    def train(self, const int32_t[::1] numbers, const int64_t[::1] ends, alpha, uint64_t seed):
        """Train on the output of Lexicon.encode. Returns (positions trained, their loss)."""
        most_inputs = 2 * min(self.window, numbers.shape[0]) + 1
        if self.documents is not None:
            if self.tag_starts.shape[0] != ends.shape[0] + 1:
                raise ValueError("each line needs its tags")
            most_inputs += np.diff(self.tag_starts).max(initial=0)
        self.inputs = np.zeros(most_inputs, np.uintp)
        self.alpha, self.random, self.loss = alpha, seed, 0

        cdef int32_t[::1] kept = np.empty(numbers.shape[0] + 1, np.int32)
        cdef int64_t[::1] kept_ends = np.empty(ends.shape[0], np.int64)
        cdef int64_t line, at = 0, total = 0, start = 0
        with nogil:
            # Thinned out beforehand, so that rows can be prefetched across the ends of lines.
            for line in range(ends.shape[0]):
                while at < ends[line]:
                    kept[total] = numbers[at]
                    total += <uint32_t>next_random(&self.random) <= self.keep[numbers[at]]
                    at += 1
                kept_ends[line] = total
            self.draw_noise(0)
            for line in range(ends.shape[0]):
                if kept_ends[line] > start:
                    self.train_line(kept, start, kept_ends[line], total, self.gather_tags(line))
                start = kept_ends[line]
        return total, self.loss

    cdef int64_t gather_tags(self, int64_t line) except -1 nogil:
        """Put the line's document rows at the front of `inputs`, and return how many."""
        cdef int64_t i, tag, first
        cdef float* row
        if self.documents is None:
            return 0
        first = self.tag_starts[line]
        for i in range(first, self.tag_starts[line + 1]):
            tag = self.tags[i]
            row = self.documents.row(tag)
            if not self.started[tag]:
                randomize(row, self.width, self.document_seed, tag)
                self.started[tag] = True
            self.inputs[i - first] = <uintptr_t>row
        return self.tag_starts[line + 1] - first

    cdef int train_line(
        self, int32_t[::1] text, int64_t start, int64_t end, int64_t total, int64_t tags
    ) except -1 nogil:
        cdef float** inputs = <float**>&self.inputs[0]
        cdef float* mean = &self.scratch[0, 0]
        cdef float* before = &self.scratch[1, 0]
        cdef int64_t position, other, reach, count, done
        for position in range(start, end):
            if position + STEPS_AHEAD < total:
                prefetch_row(self.outputs.row(text[position + STEPS_AHEAD]), self.width)
            count = tags
            if self.window:
                other = position + self.window + STEPS_AHEAD
                if other < total:
                    prefetch_row(self.words.row(text[other]), self.width)
                # A random reach weights near words above far ones.
                reach = 1 + below(next_random(&self.random), self.window)
                for other in range(max(start, position - reach), min(end, position + reach + 1)):
                    self.inputs[count] = <uintptr_t>self.words.row(text[other])
                    count += other != position
            if count == 0:
                continue
            if self.pooled:
                self.simd.average(inputs, count, self.width, mean, before)
                self.predict(&mean, 1, text[position])
                self.simd.spread(inputs, tags if self.frozen else count, self.width, mean, before)
            else:
                done = 0
                while done < count:
                    self.predict(inputs + done, min(count - done, self.sharing), text[position])
                    done += self.sharing
        return 0

    cdef int predict(self, float** inputs, int64_t count, int32_t word) except -1 nogil:
        """Move the inputs towards `word` and away from the noise words, a tile at a time."""
        cdef float* target = self.outputs.row(word)
        cdef float* scores = &self.scores[0]
        cdef float* tile[TILE]
        cdef float labels[SLOTS]
        cdef float rates[SLOTS]
        cdef int64_t k, taken = 0, used = 1
        for k in range(SLOTS):
            labels[k] = rates[k] = 0
        tile[0] = target
        labels[0] = 1
        rates[0] = self.alpha

        while taken < self.negative:
            while used < TILE and taken < self.negative:
                tile[used] = self.next_noise_row()
                rates[used] = self.alpha
                used += tile[used] != target
                taken += 1
            for k in range(used, TILE):
                tile[k] = &self.scratch[2, 0]  # A row of zeros, which a rate of 0 keeps so.
                rates[k] = 0

            self.simd.score(inputs, count, tile, self.width, scores)
            if self.compute_loss:
                self.add_loss(count, used, labels)
            self.simd.gradient(scores, count, labels, rates)
            self.simd.update(inputs, count, tile, self.width, scores, self.frozen)
            labels[0] = used = 0
        return 0

    cdef inline float* next_noise_row(self) except NULL nogil:
        cdef int64_t i
        if self.next_drawn == DRAWN - NOISE_AHEAD:
            for i in range(NOISE_AHEAD):
                self.drawn[i] = self.drawn[self.next_drawn + i]
            self.draw_noise(NOISE_AHEAD)
        prefetch_row(self.outputs.row(self.drawn[self.next_drawn + NOISE_AHEAD]), self.width)
        self.next_drawn += 1
        return self.outputs.row(self.drawn[self.next_drawn - 1])

    cdef int draw_noise(self, int64_t first) except -1 nogil:
        """In bulk, so that the alias table's cache misses overlap."""
        cdef uint64_t bits, state = self.random
        cdef int64_t i, word, alias
        for i in range(first, DRAWN):
            bits = next_random(&state)
            word = below(bits, self.outputs.rows)
            alias = self.noise[word, 1]
            # Arithmetic, because a branch on a coin toss is mispredicted half the time.
            word += (alias - word) * (<uint32_t>bits >= self.noise[word, 0])
            self.drawn[i] = <int32_t>word
        self.random, self.next_drawn = state, 0
        return 0

    cdef int add_loss(self, int64_t count, int64_t used, const float* labels) except -1 nogil:
        cdef int64_t i, k
        cdef double wrong
        for i in range(count):
            for k in range(used):
                wrong = self.scores[i * SLOTS + k] * (1 - 2 * labels[k])
                self.loss += fmax(wrong, 0) + log1p(exp(-fabs(wrong)))
        return 0
