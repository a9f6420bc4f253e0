"""Hangs beside a thread, a process or a lock that fits as well, and is innocent."""

import ctypes
import fcntl
import multiprocessing
import os
import subprocess
import sys
import threading
import time

from hangs import background
from layouts import main, native

FORK = multiprocessing.get_context("fork")


def _wait_for_ever():
    threading.Event().wait()


def lock_that_a_helper_released():  # records no-progress
    cache, log = threading.Lock(), threading.Lock()
    is_released, is_taken = threading.Event(), threading.Event()

    def finish():
        cache.release()
        is_released.set()

    def refresh():
        cache.acquire()
        finish()
        with log:
            pass

    def keep():
        with cache:
            is_taken.set()
            _wait_for_ever()

    with log:
        background(refresh)
        is_released.wait()
        background(keep)
        is_taken.wait()
        with cache:
            pass


def _lock_byte(number):
    descriptor = os.open("table", os.O_RDWR | os.O_CREAT)
    fcntl.lockf(descriptor, fcntl.LOCK_EX, 1, number)


def waits_for_another_byte():
    """The test holds byte 1."""
    _lock_byte(0)
    _lock_byte(1)


def two_holders_of_bytes():
    def hold(number, is_held):
        _lock_byte(number)
        is_held.set()
        _wait_for_ever()

    for number in (0, 1, 2):
        is_held = FORK.Event()
        holder = FORK.Process(target=hold, args=[number, is_held])
        holder.start()
        is_held.wait()
        print(holder.pid, flush=True)
    _lock_byte(1)


def file_lock_of_another_thread():  # records lock-held
    is_held = threading.Event()

    def keep():
        with open("cache", "w") as cache:
            fcntl.flock(cache, fcntl.LOCK_EX)
            is_held.set()
            _wait_for_ever()

    background(keep)
    is_held.wait()
    with open("cache", "w") as cache:
        fcntl.flock(cache, fcntl.LOCK_EX)


def pipeline_with_a_stuck_end():  # records pipe-full
    source = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
    stuck = [sys.executable, "-c", "import threading; threading.Event().wait()"]
    subprocess.run(stuck, stdin=source.stdout)


def queue_with_a_stuck_consumer():  # records pipe-full
    batches = FORK.Queue()

    def produce():
        batches.put(bytes(1_000_000))

    def consume():
        _wait_for_ever()
        batches.get()

    workers = [FORK.Process(target=target) for target in (produce, consume)]
    for worker in workers:
        worker.start()
    workers[0].join()


def queue_with_several_writers():  # records pipe-full
    tasks, results = FORK.Queue(), FORK.Queue()

    def work():
        results.put(bytes(tasks.get()))

    workers = [FORK.Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for _ in workers[1:]:
        tasks.put(1_000_000)
    for worker in workers:
        worker.join()


def child_locks_twice_beside_a_helper():  # records fork-unsafe
    library = native()
    library.start_helper()
    worker = FORK.Process(target=library.lock_twice)
    worker.start()
    worker.join()


def child_spins_beside_a_later_helper():  # records no-progress
    library = native()
    worker = FORK.Process(target=library.wait_for_flag, args=[bytes(4)])
    worker.start()
    library.start_helper()
    worker.join()


def stuck_daemon_at_exit():  # records exit-blocked
    threading.Thread(target=_wait_for_ever, name="tracker", daemon=True).start()
    threading.Thread(target=_wait_for_ever, name="writer").start()


def _count_past(bound):
    position = 0
    while position != bound:
        position += 2


def loop_that_nobody_waits_for():  # records busy-loop
    threading.Thread(target=_count_past, args=[7], daemon=True).start()
    _wait_for_ever()


def awaited_loop_beside_another():  # records busy-loop
    threading.Thread(target=_count_past, args=[7], name="tracker", daemon=True).start()
    solver = threading.Thread(target=_count_past, args=[9], name="solver")
    solver.start()
    solver.join()


def _hash():
    native().hash_for(ctypes.c_double(60))


def long_call_beside_a_sleep():  # records long-native-call, with --timeout 5
    background(_hash)
    time.sleep(60)


def long_call_beside_another():  # records long-native-call, with --timeout 5
    threading.Thread(target=_hash, name="tracker", daemon=True).start()
    solver = threading.Thread(target=_hash, name="solver")
    solver.start()
    solver.join()


if __name__ == "__main__":
    main(globals())
