"""Train some rows of a large Doc2Vec table, and report which rows changed."""

from __future__ import annotations

import argparse
import json

import numpy as np

import engine

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, required=True)
parser.add_argument("--width", type=int, required=True)
parser.add_argument("--train", type=int, nargs=2, required=True, metavar=("START", "STOP"))
parser.add_argument(
    "--inspect", type=int, default=0, help="look for values in this many first rows"
)
args = parser.parse_args()
wanted = range(*args.train)

# A word that occurs once is dropped, so its document trains nothing and its row takes no memory.
with open("corpus.txt", "w") as corpus:
    for row in range(args.rows):
        print(f"word{row % 10}" if row in wanted else f"rare{row}", file=corpus)

model = engine.Doc2Vec(
    corpus_file="corpus.txt", vector_size=args.width, sample=0, epochs=2, workers=1
)

untrained = np.setdiff1d(wanted, model.trained_rows())
written = np.flatnonzero(model.dv.vectors[: args.inspect].any(axis=1))
result = {
    "trained": len(wanted) - len(untrained),
    "untrained": untrained[-5:].tolist(),
    "overwritten": np.setdiff1d(written, wanted)[-5:].tolist(),
}
print(json.dumps(result))
