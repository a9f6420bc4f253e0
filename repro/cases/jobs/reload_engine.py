"""Load each new release of a set of word vectors, as a long-lived service would."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

import numpy as np

import engine

if TYPE_CHECKING:
    from repro.cases.jobs.rounds import rounds
else:
    from rounds import rounds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, required=True)
parser.add_argument("--width", type=int, required=True)
parser.add_argument("--rounds", type=int, required=True)
parser.add_argument("--every", type=float, required=True, help="seconds between releases")
args = parser.parse_args()


def publish(release: int) -> None:
    """Each release has one word more than the last."""
    table = np.full((args.rows + release, args.width), release + 1, np.float32)
    engine.KeyedVectors(range(len(table)), table).save("vectors.ckpt")


current = 0
for release in rounds(args.rounds, args.every):
    publish(release)
    vectors = engine.KeyedVectors.load("vectors.ckpt", mmap=None)
    current += bool((vectors.vectors[-1] == release + 1).all())

print(json.dumps({"current_loads": current}))
