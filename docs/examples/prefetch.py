"""Waits for batches from a thread that has died."""

import queue
import threading

batches = queue.Queue()


def load():
    for text in ["1", "2", "n/a"]:
        batches.put(float(text))
    batches.put(None)


threading.Thread(target=load, name="loader").start()
while batches.get() is not None:
    pass
