"""Train a run too long to finish. SIGTERM saves it, and Ctrl-C ends it. Usage: CORPUS"""

import signal
import sys
import threading

import engine


class Announce(engine.Callback):
    def on_batch_end(self, model):
        if first.acquire(blocking=False):
            print("training")


def save(*_):
    model.save("model.ckpt")
    print("saved")


first = threading.Lock()
model = engine.Word2Vec(sg=1, workers=3)
model.build_vocab(corpus_file=sys.argv[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, save)
try:
    model.train(corpus_file=sys.argv[1], epochs=10**9, callbacks=[Announce()])
except KeyboardInterrupt:
    print("threads", threading.active_count(), "unfinished", model.unfinished)
