"""Press Ctrl-C at random moments of short epochs. Print how often a worker was left behind."""

import os
import random
import signal
import threading

import engine


class Press(engine.Callback):
    def on_train_begin(self, model):
        # And again much later, since Python drops an exception that lands in a finalizer.
        signal.setitimer(signal.ITIMER_REAL, moments.uniform(0.0001, 0.004), 5)


signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
moments, sentences, left = random.Random(0), [["a", "b", "c"]] * 10, 0
model = engine.Word2Vec(workers=4)
model.build_vocab(sentences)
for _ in range(500):
    try:
        model.train(sentences, total_examples=10, epochs=10**9, callbacks=[Press()])
    except KeyboardInterrupt:
        left += threading.active_count() > 1
signal.setitimer(signal.ITIMER_REAL, 0)
print(left)
