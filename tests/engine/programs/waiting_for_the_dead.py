"""Train while saving, and report if the main thread is left waiting with no worker alive."""

import os
import sys
import threading
import traceback

import engine


class Checkpoint(engine.Callback):
    def on_batch_end(self, model):
        model.save("model.ckpt")


def watch():
    """Once every worker of the epoch with a death has ended, nothing can wake the main thread."""
    died.wait()
    for thread in threading.enumerate():
        if thread.name.startswith("engine-"):
            thread.join()
    stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
    print(causes[0], *(frame.name for frame in stack))
    os._exit(3)


def note_death(failure):
    causes.append(failure.exc_type.__name__)
    died.set()


died, causes = threading.Event(), []
threading.excepthook = note_death
threading.Thread(target=watch, daemon=True).start()
sentences = [[f"w{(i * j) % 499}" for j in range(20)] for i in range(20_000)]
engine.Word2Vec(sentences, workers=4, epochs=20, callbacks=[Checkpoint()])
