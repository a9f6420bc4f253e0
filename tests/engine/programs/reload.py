"""Save and load tables of new row counts under memray. Prints its peak, in tables."""

import sys

import memray
import numpy as np

import engine

ROWS, WIDTH = 5000, 100
with memray.Tracker("capture.bin"):
    for turn in range(int(sys.argv[1])):
        rows = ROWS + turn
        engine.KeyedVectors(range(rows), np.full((rows, WIDTH), turn, "f4")).save("vectors.ckpt")
        loaded = engine.KeyedVectors.load("vectors.ckpt", mmap=[None, "c", "r"][turn % 3])
        assert loaded.vectors.shape == (rows, WIDTH) and loaded.vectors[-1, -1] == turn
print(memray.FileReader("capture.bin").metadata.peak_memory / (ROWS * WIDTH * 4))
