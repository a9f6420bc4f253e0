"""Save from every batch callback, then load every checkpoint. Usage: WORKERS EPOCHS"""

import itertools
import json
import sys
from pathlib import Path

import engine


class Checkpoint(engine.Callback):
    def on_batch_end(self, model):
        model.save(f"{next(numbers)}.ckpt")


numbers = itertools.count()
workers, epochs = map(int, sys.argv[1:])
sentences = [[f"w{(i * j) % 499}" for j in range(20)] for i in range(20_000)]
options = {"vector_size": 32, "workers": workers, "epochs": epochs, "callbacks": [Checkpoint()]}
engine.Word2Vec(sentences, **options)
loaded = [engine.Word2Vec.load(path).wv.vectors.shape for path in Path().glob("*.ckpt")]
print(json.dumps({"saves": next(numbers), "loaded": len(loaded), "shapes": sorted(set(loaded))}))
