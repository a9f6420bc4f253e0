"""Jobs that wait in some way until SIGUSR1, and then print what they have noticed.

Each must print the same whether or not the probes fired meanwhile. They run on Python 3.7 too.
"""

import ctypes
import gc
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
import warnings

from layouts import main

libc = ctypes.CDLL(None, use_errno=True)
ended = []


def ready(on_end=lambda: None):
    signal.signal(signal.SIGUSR1, lambda *_: (ended.append(True), on_end()))
    print(os.getpid(), flush=True)


def pause():
    ready()
    signal.pause()
    print(ended)


def any_signal():
    """It has a handler for every signal, and a wake-up descriptor."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    for number in {*range(1, 32), *range(signal.SIGRTMIN, signal.NSIG)}:
        if number not in (signal.SIGKILL, signal.SIGSTOP):
            signal.signal(number, lambda *_: None)
    ready()
    print(list(os.read(reading, 100)))


def wait_in_c(call):
    """Only the job's own signal may interrupt it."""
    ready()
    result = call()
    print(result, os.strerror(ctypes.get_errno()), ended)


def sem_timedwait():
    semaphore = ctypes.create_string_buffer(64)
    libc.sem_init(semaphore, 0, 0)
    wait_in_c(lambda: libc.sem_timedwait(semaphore, struct.pack("qq", int(time.time()) + 600, 0)))


def epoll_wait():
    poller = select.epoll()
    wait_in_c(lambda: libc.epoll_wait(poller.fileno(), ctypes.create_string_buffer(64), 1, -1))


def sigtimedwait():
    wait_in_c(lambda: libc.sigtimedwait(bytes(128), None, struct.pack("qq", 600, 0)))


def receive_with_timeout():
    ours, _ = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 600, 0))
    wait_in_c(lambda: libc.recv(ours.fileno(), ctypes.create_string_buffer(1), 1, 0))


def long_write():
    reading, writing = os.pipe()
    written = []
    writer = threading.Thread(target=lambda: written.append(os.write(writing, bytes(10**6))))
    writer.start()
    ready()
    signal.pause()
    while writer.is_alive():
        if select.select([reading], [], [], 0.1)[0]:
            os.read(reading, 10**6)
    print(written)


def python_timeout():
    """Begun again at each stop, its wait would never end."""
    print(os.getpid(), flush=True)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    while not signal.sigpending():
        select.epoll().poll(4)
    print("timed out")


def stopped_child():
    child = os.fork()
    if not child:
        signal.pause()
        os._exit(0)
    ready(lambda: os.kill(child, signal.SIGKILL))
    print(os.waitpid(child, os.WUNTRACED | os.WCONTINUED)[1])


def spin_without_collector():
    gc.disable()
    threshold = gc.get_threshold()
    ready()
    while not ended:
        pass
    print(gc.isenabled(), gc.get_threshold() == threshold)


def watch_itself():
    """A thread of ours, or a setting that we change for a while, would add to what it sees."""
    seen, counts = set(), {*thread_counts()}
    ready()
    while not ended:
        names = tuple(thread.name for thread in threading.enumerate())
        seen.add((names, gc.isenabled(), len(sys.argv), sys.gettrace()))
    print(seen, {*counts, *thread_counts()})


def watch_its_imports():
    """It is always part of the way through each table that an import would change."""
    asked = []

    class Finder:
        def find_spec(self, name, *_):
            asked.append(name)

    sys.meta_path.insert(0, Finder())
    tables = [sys.modules, sys.path_importer_cache, sys.meta_path, sys.path, vars(sys)]
    first, is_same, loops = list(map(list, tables)), True, list(map(iter, tables))
    ready()
    while not ended:
        time.sleep(0.001)
        is_same &= list(map(list, tables)) == first
    print(is_same and list(map(list, loops)) == first, asked)


def loop_over_modules():
    """It starts a loop whenever it sees an import under way."""
    ready()
    known = len(sys.modules)
    while not ended:
        time.sleep(0.0005)
        if len(sys.modules) != known:
            for _ in zip(range(10), sys.modules):
                time.sleep(0.001)
            known = len(sys.modules)
    print("memray" in sys.modules)


def loop_over_locals(_rate=0.1):
    ready()
    for _name in locals():
        signal.pause()
    print(ended)


def thread_counts():
    with open("/proc/self/status") as status, open("/proc/self/stat") as stat:
        in_status = status.read().partition("Threads:")[2].split()[0]
        return len(os.listdir("/proc/self/task")), int(in_status), int(stat.read().split()[19])


def objects_die_on_time():
    """A census that held one while the job ran would keep it alive, and then finalize it."""
    threads = set()

    class Batch:
        def __del__(self):
            threads.add(threading.get_ident())

    ready()
    while not ended:
        batch = Batch()
        time.sleep(0.001)
        del batch
    print(threads == {threading.get_ident()})


def fork_often():
    warnings.simplefilter("always")
    statuses = set()
    ready()
    with warnings.catch_warnings(record=True) as caught:
        while not ended:
            child = os.fork()
            if not child:
                import inspect  # noqa: F401 - which the agent may have been importing

                os._exit(gc.get_threshold()[0] > 10**6)
            statuses.add(os.waitpid(child, 0)[1])
    print(statuses, [str(warning.message) for warning in caught])


def unshare_often():
    """Like a new user namespace, this fails in a process with threads. It needs no privilege."""
    clone_thread, results = 0x10000, set()
    ready()
    while not ended:
        results.add(libc.unshare(clone_thread))
        time.sleep(2)
    print(results)


def fork_in_a_thread():
    """The child's only thread ends by returning, and the child must end with it."""
    children = []
    worker = threading.Thread(target=lambda: children.append(os.fork()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        worker.start()
        worker.join()
    ready()
    signal.pause()
    print(os.waitpid(children[0], 0)[1])


def audited_threads():
    """Its audit hook lets threads start and end in the middle of `sys.setprofile`."""
    sys.addaudithook(lambda event, _: event == "sys.setprofile" and sum(n for n in range(10**5)))
    started = finished = 0
    ready()
    while not ended:
        done = []
        workers = [threading.Thread(target=done.append, args=[1]) for _ in range(8)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        started, finished = started + len(workers), finished + len(done)
    print(started - finished)


def descriptor_numbers():
    """It reopens its standard input, as a daemon does, and counts on getting that number."""
    os.close(0)
    ready()
    signal.pause()
    print([os.open(os.devnull, os.O_RDONLY) for _ in range(4)])


def frequent_signals():
    """One is always pending by the time that memray has started."""
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    ready()
    while not ended:
        signal.pause()
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(ended)


def own_profiler():
    def profile(*_):
        pass

    sys.setprofile(profile)
    ready()
    signal.pause()
    print(sys.getprofile() is profile)


if __name__ == "__main__":
    main(globals())
