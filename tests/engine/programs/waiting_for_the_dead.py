"""Train while saving. Exit 3 if the main thread is left on an empty queue with no worker alive."""

import os
import sys
import threading

import engine


class Checkpoint(engine.Callback):
    def on_batch_end(self, model):
        model.save("model.ckpt")


def main_waits_on_an_empty_queue():
    frame = sys._current_frames()[threading.main_thread().ident]
    return frame.f_code.co_name == "next_report" and frame.f_locals["self"].reports.empty()


def watch():
    died.wait()
    for thread in threading.enumerate():
        if thread.name.startswith("engine-"):
            thread.join()
    while not main_waits_on_an_empty_queue():
        os.sched_yield()
    print(*set(causes))
    os._exit(3)


def note_death(failure):
    causes.append(failure.exc_type.__name__)
    died.set()


died, causes = threading.Event(), []
threading.excepthook = note_death
threading.Thread(target=watch, daemon=True).start()
sentences = [[f"w{(i * j) % 499}" for j in range(20)] for i in range(20_000)]
engine.Word2Vec(sentences, workers=4, epochs=20, callbacks=[Checkpoint()])
