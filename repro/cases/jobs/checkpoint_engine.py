"""Train Word2Vec with a checkpoint after every batch, then load each checkpoint."""

from __future__ import annotations

import itertools
import json
from pathlib import Path

import numpy as np

import engine

VOCABULARY = 997
numbers = itertools.count()


class Checkpoint(engine.Callback):
    def on_batch_end(self, model: engine.Word2Vec) -> None:
        model.save(f"{next(numbers)}.ckpt")


sentences = [[f"w{(i * j) % VOCABULARY}" for j in range(20)] for i in range(20_000)]
engine.Word2Vec(sentences, workers=4, epochs=2, callbacks=[Checkpoint()])

tables = [engine.Word2Vec.load(path).wv.vectors for path in Path().glob("*.ckpt")]
whole = [table for table in tables if len(table) == VOCABULARY and np.isfinite(table).all()]
result = {
    "saves": next(numbers),
    "loaded": len(whole),
    "distinct": len({table.tobytes() for table in whole}),
}
print(json.dumps(result))
