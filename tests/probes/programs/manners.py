"""Jobs whose behaviour must be the same with the harness and without it."""

import atexit
import contextlib
import ctypes
import faulthandler
import gc
import json
import mmap
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from layouts import main, native


def count_signals():
    """Names each signal that arrives. They queue in a pipe, so none is merged with another."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT, signal.SIGWINCH):
        signal.signal(number, lambda *_: None)
    print("ready", flush=True)
    while True:
        arrived = os.read(reading, 100)  # of two that come at once, the later may be handled first
        print(*(signal.Signals(number).name for number in arrived), sep="\n", flush=True)
        if signal.SIGUSR2 in arrived:
            return


def describe_self():
    print([entry for entry in sys.path if "probes" in entry], faulthandler.is_enabled())
    print(sys.excepthook is sys.__excepthook__, signal.getsignal(signal.SIGSEGV))
    print(signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.getsignal(signal.SIGHUP))
    print(os.open(os.devnull, os.O_RDONLY), len(os.listdir("/proc/self/task")))
    print(subprocess.check_output(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]))
    print(type(threading.__loader__).__name__, threading.Thread.__init__.__qualname__)


def fail_in_a_thread_and_then_in_main():
    worker = threading.Thread(target=int, args=["x"], name="worker")
    worker.start()
    worker.join()
    raise KeyError("rate")


def fail_in_a_future():
    class Rows(list):
        def __del__(self):
            print("freed")

    def load():
        rows = Rows()
        return rows[0]

    with ThreadPoolExecutor(1) as pool:
        pool.submit(load)
        future = pool.submit(int, "x")
    gc.collect()
    print(sorted(vars(future)), repr(future.exception()))
    future.result()


def misuse_the_hooks():
    """Calls what we wrap in ways that the interpreter never would."""
    sys.excepthook(1, "1", 1)
    sys.excepthook(ValueError, ValueError("only shown"), None)
    atexit.register(traceback.print_exc)  # which then has no caller
    threading.Thread.__init__(self=threading.Thread.__new__(threading.Thread))
    with mock.patch("time.monotonic", side_effect=OSError):
        if not os.fork():
            os._exit(0)
    try:
        sys.excepthook()
    except TypeError as error:
        print(error, sys.excepthook.__name__)


def own_faulthandler():
    faulthandler.enable()
    native().rank_of(None)


def faults_on_purpose():  # records ok
    libc, page = ctypes.CDLL(None), mmap.mmap(-1, mmap.PAGESIZE)
    start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
    faults = []

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def on_fault(_):
        faults.append(libc.mprotect(start, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE))

    libc.signal(signal.SIGSEGV, on_fault)
    for _ in range(5):
        subprocess.run(["true"])  # its vfork child resets every handler that it finds
        libc.mprotect(start, mmap.PAGESIZE, mmap.PROT_READ)
        ctypes.memset(start, 1, 1)
    print(faults)


def outlive_the_harness():
    print(os.getpid(), flush=True)
    sys.stdin.readline()
    threading.Thread(target=int, args=["x"]).start()
    child = subprocess.run([sys.executable, "-c", "import ctypes; ctypes.string_at(0)"])
    print("still here", child.returncode, flush=True)


def churn():
    """Start and end threads and processes as fast as it can, until its input closes."""
    done = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), done.set())).start()
    print("ready", flush=True)
    while not done.is_set():
        threads = [threading.Thread(target=sum, args=[range(100)]) for _ in range(8)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        subprocess.run(["true"], check=True)
    print("survived")


def crowd():
    """64 processes, one of them with 500 threads, one of which then crashes."""
    reading, _ = os.pipe()
    workers = [subprocess.Popen(["cat"], stdin=reading) for _ in range(63)]
    never = threading.Event()
    for _ in range(499):
        threading.Thread(target=never.wait, daemon=True).start()
    ballast = b"x" * 50_000_000  # a change of size has the samples saved at once
    while most_threads_sampled() < 563:
        time.sleep(0.1)
    native().rank_of(None)  # here
    return workers, ballast


def most_threads_sampled():
    with contextlib.suppress(FileNotFoundError, KeyError), open("out0/evidence.json") as file:
        samples = json.load(file)["timeline"]["total"]
        return max((threads for *_, threads, _files in samples), default=0)
    return 0


def many_children():
    for number in range(10_000):
        child = os.fork()
        if child == 0:
            os._exit(number % 2)
        os.waitpid(child, 0)


if __name__ == "__main__":
    main(globals())
