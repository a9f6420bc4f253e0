"""For each delay on standard input, fork a writer that saves for ever and kill it that late.

Every value of generation N's table is N. Prints the generations that a writer had finished.
"""

import os
import signal
import sys
import time

import numpy as np

import engine

vectors = engine.KeyedVectors(range(4000), np.zeros((4000, 100)))
for line in sys.stdin:
    finished, report = os.pipe()
    writer = os.fork()
    if not writer:
        for generation in range(1, 250):
            vectors.vectors[:] = generation
            vectors.save("model.ckpt")
            os.write(report, bytes([generation]))
        os._exit(0)
    os.close(report)
    generations = os.read(finished, 1)
    time.sleep(float(line))  # The moment of the kill. Nothing is being waited for.
    os.kill(writer, signal.SIGKILL)
    os.waitpid(writer, 0)
    generations += os.read(finished, 256)
    os.close(finished)
    print(generations[-1])
