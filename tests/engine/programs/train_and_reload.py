"""Load, train and save one model again and again under memray. Prints its peak, in models."""

import sys
from pathlib import Path

import memray

import engine

documents = [engine.TaggedDocument([f"w{i}", f"w{i + 1}"], [f"d{i}"]) for i in range(2000)]
engine.Doc2Vec(documents, min_count=1, epochs=1, vector_size=200).save("model.ckpt")
with memray.Tracker("capture.bin"):
    for _ in range(int(sys.argv[1])):
        model = engine.Doc2Vec.load("model.ckpt")
        assert model.train(documents, epochs=1)[1] == 4000
        model.save("model.ckpt")
print(memray.FileReader("capture.bin").metadata.peak_memory / Path("model.ckpt").stat().st_size)
