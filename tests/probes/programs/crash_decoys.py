"""Crashes beside an array, a file or a message that fits as well, and is innocent."""

import contextlib
import ctypes
import mmap
import os
import sys
import threading

import crashes
import numpy as np
from layouts import address, main, native


def _index_of(target, array):
    return np.array([(target - array.ctypes.data) // array.itemsize])


def _relay(words):
    """Passes on what a child that failed had printed."""
    print(words, file=sys.stderr, flush=True)


def null_after_a_childs_failed_exit():
    _relay("could not acquire lock at interpreter shutdown, possibly due to daemon threads")
    native().rank_of(None)


def abort_after_a_childs_failed_exit():
    _relay("could not acquire lock at interpreter shutdown, possibly due to daemon threads")
    native().check_positive(0)


def failed_exit():
    reading, writing = os.pipe()
    os.dup2(reading, 0)
    threading.Thread(target=sys.stdin.buffer.read, daemon=True).start()
    os.write(writing, bytes(1_000_000))  # more than a pipe holds, so the read has begun


def signal_after_a_childs_fatal_error():
    _relay("Fatal Python error: init_fs_encoding: failed")
    ctypes.CDLL(None)["raise"](11)


def abort_after_words_like_the_allocators():
    _relay("preallocate(): 12 buffers")
    native().check_positive(0)


def overrun_after_a_childs_double_free():
    _relay("free(): double free detected in tcache 2")
    native().overrun_heap()


def abort_after_a_childs_exception():
    _relay("terminate called after throwing an instance of 'std::bad_cast'\n  what():  the child's")
    native().check_positive(0)


def exception_after_a_childs_exception():
    _relay("terminate called after throwing an instance of 'std::bad_cast'\n  what():  the child's")
    crashes.cxx_exception()


def abort_after_a_handled_memory_error():
    library = native()
    with contextlib.suppress(MemoryError):
        bytearray(1 << 60)
    _relay("Out of memory, halving the batch")
    library.check_positive(0)


def assertion_after_a_failed_allocation():
    native().assert_after_a_smaller_try()


def abort_for_memory():
    native().insist_on_memory()


def wild_index_into_the_null_page():
    weights = np.ones(1000)
    ids = _index_of(64, weights)
    native().gather(address(weights), address(ids), 1)


def wild_index_into_a_closed_array():
    library, weights, memory = native(), np.ones(1000), mmap.mmap(-1, 1 << 26)
    closed = np.ndarray((1000, 100), buffer=memory)
    ids = _index_of(closed.ctypes.data + 8000, weights)
    memory.close()
    library.gather(address(weights), address(ids), 1)


def overrun_into_a_closed_array():
    library, memory = native(), mmap.mmap(-1, 2 << 20)
    scores, closed = np.frombuffer(memory).reshape(2, -1)
    ctypes.CDLL(None).munmap(address(closed), ctypes.c_size_t(closed.nbytes))
    library.fill(address(scores), ctypes.c_long(len(scores) + 1))


def wild_index_into_an_unused_view():
    series, weights, ids = np.arange(1000.0), np.ones(1000), np.array([70_000_000_000])
    windows = np.lib.stride_tricks.as_strided(series, (1000, 4), (1 << 36, 8))
    native().gather(address(weights), address(ids), 1)
    return windows


def wild_index_into_the_stacks_guard():
    def work():
        threading.main_thread().join()  # which now waits for us, and has destroyed nothing
        library, weights = native(), np.ones(1000)
        library.stack_end.restype = ctypes.c_void_p
        ids = _index_of(library.stack_end() - 64, weights)
        library.gather(address(weights), address(ids), 1)

    threading.stack_size(1 << 16)
    threading.Thread(target=work).start()


def wild_index_beside_a_slice():
    parameters, ids = np.ones(1000), np.array([70_000_000_000])
    weights, head = parameters[:500], parameters[:10]
    native().gather(address(weights), address(ids), 1)
    return head


def read_only_write_beside_a_slice():
    np.save("frozen.npy", np.ones(5000))
    frozen = np.load("frozen.npy", mmap_mode="r")
    head = frozen[:10]
    native().store(address(frozen), ctypes.c_long(3000))
    return head


def wild_index_that_fits_two_tables():
    users, items, total = np.ones(1000), np.ones(1000), np.zeros(1)
    wild = 70_000_000_000
    ids = np.array([0, wild, *_index_of(items.ctypes.data + 8 * wild, users)])
    native().add_rows(address(users), address(items), address(ids), address(total))


def two_truncated_files():
    shards = []
    for name in ("unused.npy", "read.npy"):
        np.save(name, np.ones(100_000))
        shards.append(np.load(name, mmap_mode="r"))
        os.truncate(name, 200)
    shards[1].sum()


def two_misaligned_views():
    unused, parameters = np.zeros(100, "float32")[1:], np.zeros(100, "float32")[2:]
    native().halve_four(address(parameters))
    return unused


def native_recursion_under_a_shallow_one(levels=30):
    if levels:
        native_recursion_under_a_shallow_one(levels - 1)
    native().depth(ctypes.c_long(10**9))


def recursion_through_a_callback():
    sys.setrecursionlimit(10**7)

    @ctypes.CFUNCTYPE(None)
    def visit():
        visit()

    visit()


def call_into_data():
    memory = mmap.mmap(
        -1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC, flags=mmap.MAP_PRIVATE
    )
    memory.write(b"\x06" * 16)
    ctypes.CFUNCTYPE(None)(np.frombuffer(memory).ctypes.data)()


if __name__ == "__main__":
    main(globals())
