"""Train gensim's Word2Vec with checkpoints from a callback, then load each checkpoint."""

from __future__ import annotations

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
from gensim.models import Word2Vec
from gensim.models.callbacks import CallbackAny2Vec

VOCABULARY = 997

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--every", choices=["batch", "epoch"], required=True)
args = parser.parse_args()
numbers = itertools.count()


class Checkpoint(CallbackAny2Vec):  # type: ignore[misc]
    def on_batch_end(self, model: Word2Vec) -> None:
        if args.every == "batch":
            model.save(f"{next(numbers)}.ckpt")

    def on_epoch_end(self, model: Word2Vec) -> None:
        if args.every == "epoch":
            model.save(f"{next(numbers)}.ckpt")


sentences = [[f"w{(i * j) % VOCABULARY}" for j in range(20)] for i in range(20_000)]
Word2Vec(sentences, workers=4, iter=5, callbacks=[Checkpoint()])

tables = [Word2Vec.load(str(path)).wv.vectors for path in Path().glob("*.ckpt")]
whole = [table for table in tables if len(table) == VOCABULARY and np.isfinite(table).all()]
result = {
    "saves": next(numbers),
    "loaded": len(whole),
    "distinct": len({table.tobytes() for table in whole}),
}
print(json.dumps(result))
