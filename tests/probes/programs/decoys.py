"""Failures beside a second object that fits as well, and is innocent."""

import multiprocessing
import os
import signal
import threading

import numpy as np
from crashes import lazy_table
from layouts import address, main, native


def _wait_for_ever():
    threading.Event().wait()


def _fail():
    raise ConnectionError("the tracker is down")


def _be_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def _after(bystander, task):
    bystander.start()
    bystander.join()
    multiprocessing.get_context("fork").Pool(1).apply(task)


def dead_thread_beside_a_stuck_pool():
    _after(threading.Thread(target=_fail), _wait_for_ever)


def dead_child_beside_a_stuck_pool():
    _after(multiprocessing.get_context("fork").Process(target=_fail), _wait_for_ever)


def dead_thread_before_a_dead_worker():
    _after(threading.Thread(target=_fail), _be_killed)


def wild_index_that_looks_wrapped_in_a_large_array():
    table, weights = lazy_table(9_000_000, 300, "float32"), np.ones(1000)
    as_if_wrapped = table.ctypes.data + (8_000_000 * 300 - 2**32) * 4
    ids = np.array([(as_if_wrapped - weights.ctypes.data) // 8])
    native().gather(address(weights), address(ids), 1)


if __name__ == "__main__":
    main(globals())
