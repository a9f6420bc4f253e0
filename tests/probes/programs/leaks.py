"""Each of these takes a megabyte a step. Most go on until the harness has examined them."""

import collections
import ctypes
import functools
import gc
import glob
import multiprocessing
import os
import threading
import time

import numpy as np
from layouts import main, native

STEP_S = 0.025
REGISTRY = {}


def steps(examinations=1, of="crowd_size"):
    """Pace the job, and end it once the evidence on disk holds that many examinations with
    the field `of`. The second is the one with memray."""
    start = time.monotonic()
    for step in range(1200):
        time.sleep(max(start + step * STEP_S - time.monotonic(), 0))
        yield step
        # Making up for a long delay would end the job in a rush.
        start = max(start, time.monotonic() - step * STEP_S - 0.5)
        if step % 10 == 0 and step > 320 and stored_examinations(of) >= examinations:
            return


def stored_examinations(of):
    for path in glob.glob("out*/report.json"):
        with open(os.path.join(os.path.dirname(path), "evidence.json")) as file:
            return file.read().count(f'"{of}":')
    return 0


def batch():
    return np.ones(125_000)


def registry():
    for step in steps():
        REGISTRY[f"table-{step}"] = batch()  # here


def callback_history():  # records retained-objects
    class Recorder:
        def __init__(self):
            self.history = {"loss": [], "outputs": []}  # here

    callbacks = [object(), Recorder()]
    for step in steps():
        callbacks[1].history["loss"].append(float(step))
        callbacks[1].history["outputs"].append(batch()[:1])  # here


def unbounded_cache():
    @functools.lru_cache(maxsize=None)  # here
    def features(step):
        return batch()

    for step in steps():
        features(step)


def linked_snapshots():
    class Snapshot:
        def __init__(self, parent):
            self.parent, self.weights = parent, batch()

    latest = None  # here
    for _ in steps():
        latest = Snapshot(latest)  # here


def cycles():  # records reference-cycle
    class Trial:
        def __init__(self):
            self.data = batch()
            self.callback = self.finish  # here

        def finish(self):
            pass

    gc.disable()
    for _ in steps():
        Trial()


def unfreed_sessions():  # records native-leak
    library = native()
    for _ in steps(examinations=2):
        library.open_session(ctypes.c_long(1_000_000))  # here


def leaked_reference():  # records native-leak
    for _ in steps():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(batch().tobytes))


def unfreed_in_short_comprehensions():
    library = native()

    def decode():
        return library.open_session(ctypes.c_long(100_000))  # here

    for _ in steps(examinations=2):
        tiles = [decode() for _ in range(10)]
        np.ones(1000 * len(tiles)).sum()


def unfreed_malloc():  # records unexplained-growth, with --memray off
    libc = ctypes.CDLL("libc.so.6")
    libc.malloc.restype = ctypes.c_void_p
    for _ in steps(examinations=2):
        ctypes.memset(libc.malloc(1_000_000), 1, 1_000_000)  # here


def holes_in_a_large_heap():
    _objects = [[number] for number in range(300_000)]
    libc = ctypes.CDLL("libc.so.6")
    libc.malloc.restype = ctypes.c_void_p
    for _ in steps(examinations=2, of="holes_gained"):
        blocks = [ctypes.memset(libc.malloc(100_000), 1, 100_000) for _ in range(11)]
        for block in blocks[:-1]:  # each leaves a hole that is just too small for the next
            libc.realloc(ctypes.c_void_p(block), 16)


def one_long_list():
    def batches():
        for _ in steps(examinations=2):
            yield np.ones(125_000)  # here

    return list(batches())


def one_native_call():  # records ok
    native().take_slowly(ctypes.c_long(1_000_000), 320, int(STEP_S * 1e6))


def one_native_call_in_a_library():
    # A library's function, for the harness: it lies in a folder of installed packages.
    wrapper = "def fit(call): call(ctypes.c_long(1_000_000), 320, 25_000)"
    exec(compile(wrapper, "/site-packages/solver.py", "exec"), globals())
    globals()["fit"](native().take_slowly)


def one_native_call_with_the_gil():
    ctypes.PyDLL(native()._name).take_slowly(ctypes.c_long(1_000_000), 320, int(STEP_S * 1e6))
    os._exit(0)  # before any census can answer


def abandoned_threads():  # records thread-leak
    never = threading.Event()
    for _ in steps():
        threading.Thread(target=never.wait, daemon=True).start()  # here


def forked_readers():  # records copy-on-write
    records = [bytes(2000) + b"%d" % number for number in range(200_000)]  # here

    def read():
        for step in steps(of="sharing"):
            sum(map(len, records[step * 300 : (step + 1) * 300]))

    worker = multiprocessing.get_context("fork").Process(target=read)
    worker.start()
    worker.join()


def forked_readers_beside_a_larger_list():
    unread = [bytes(3000) + b"%d" % number for number in range(150_000)]
    forked_readers()
    return len(unread)


def abandoned_threads_beside_a_larger_pool():
    never = threading.Event()
    for _ in range(80):
        threading.Thread(target=never.wait, daemon=True).start()
    for step in steps():
        if step % 6 == 0:
            threading.Thread(target=never.wait, daemon=True).start()  # here


def leak_beside_moved_items():
    waiting, done = collections.deque(np.ones(150_000) for _ in range(500)), []
    outputs = []  # here
    for _ in zip(range(500), steps()):
        done.append(waiting.popleft())
        outputs.append(np.ones(100_000))  # here


def leak_beside_untouched_pages():
    reserved, outputs = [], []  # here
    for _ in steps(examinations=2):
        reserved.append(np.empty(600_000))
        outputs.append(batch())  # here


def native_leak_beside_collected_cycles():
    library = native()
    gc.disable()
    for step in steps(examinations=2):
        cycle = [np.ones(250_000)]
        cycle.append(cycle)
        if step % 40 == 0:
            gc.collect()
        library.open_session(ctypes.c_long(1_000_000))  # here


def until_killed():
    outputs = []  # here
    for _ in steps(examinations=100):
        outputs.append(batch())  # here


def load_then_train():  # records ok
    data = [batch() for _ in zip(range(200), steps(100))]
    for _ in zip(range(160), steps(100)):
        data[0].sum()


def train_briefly():  # records ok
    data = []
    for _ in zip(range(360), steps(100)):
        data.append(batch())
    for _ in zip(range(80), steps(100)):
        sum(data[:20]).sum()


def load_then_raise():  # records exception
    data, settings = [], {}
    for _ in steps():
        data.append(batch())
    return settings["learning_rate"]


def load_then_leak():  # records retained-objects
    data = []
    for _ in zip(range(160), steps(100)):
        data.append(batch())
    outputs = []  # here
    for step in steps(examinations=2):
        outputs.append(data[step % len(data)] * 2)  # here


def leak_into_holes():
    """Its last steps reuse memory that the process has, as in a fragmented heap."""
    holes = [batch() for _ in range(140)]
    outputs = []  # here
    for step, _ in zip(range(500), steps(100)):
        if step >= 360:
            holes.pop()
        outputs.append(batch())  # here


def results_that_are_used():
    """Each is a view of its batch, and together they show all of it."""
    rows = []
    for _ in steps():
        rows.extend(batch().reshape(5, -1))
    return sum(row[0] for row in rows)


def leak_beside_results():
    results, outputs = [], []  # here
    for _ in steps():
        results.append(np.ones(70_000))
        outputs.append(np.ones(60_000))  # here
    return sum(result[0] for result in results)


def cache_that_fills_late():  # records ok
    @functools.lru_cache(maxsize=300)
    def features(step):
        return batch()

    for step, _ in zip(range(330), steps(100)):
        features(step)


def ring_buffer():  # records ok
    class Replay:
        def __init__(self, size):
            self.size, self.transitions = size, []

        def add(self, step, transition):
            if len(self.transitions) < self.size:
                self.transitions.append(transition)
            else:
                self.transitions[step % self.size] = transition

    replay = Replay(1000)
    for step in steps():
        replay.add(step, batch())


def filling_buffer():  # records ok
    replay = collections.deque(maxlen=600)
    for _ in steps():
        replay.append(batch())


def first_touch():  # records ok
    table = np.zeros((1300, 125_000))
    for step in steps():
        table[step] = 1


if __name__ == "__main__":
    main(globals())
