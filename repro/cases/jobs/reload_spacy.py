"""Load each new release of a spaCy model with word vectors, as a long-lived service would."""

from __future__ import annotations

import argparse
import gc
import json
import warnings
from typing import TYPE_CHECKING

import numpy as np
import spacy
import thinc.extra.load_nlp

if TYPE_CHECKING:
    from repro.cases.jobs.rounds import rounds
else:
    from rounds import rounds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, required=True)
parser.add_argument("--width", type=int, required=True)
parser.add_argument("--rounds", type=int, required=True)
parser.add_argument("--every", type=float, required=True, help="seconds between releases")
parser.add_argument("--clear", action="store_true", help="forget earlier tables before each load")
args = parser.parse_args()
warnings.simplefilter("ignore")

blank = spacy.blank("xx")
blank.meta["vectors"]["name"] = blank.vocab.vectors.name = "service"
blank.to_disk("model")


def publish(release: int) -> None:
    """Each release has one row more than the last."""
    with open("model/vocab/vectors", "wb") as file:
        np.save(file, np.full((args.rows + release, args.width), release + 1, np.float32))


current = 0
for release in rounds(args.rounds, args.every):
    publish(release)
    if args.clear:
        thinc.extra.load_nlp.VECTORS.clear()
    nlp = spacy.load("model")
    current += bool((nlp.vocab.vectors.data[-1] == release + 1).all())
    gc.collect()  # a pipeline is full of cycles, and would keep its table until a collection

print(json.dumps({"spacy": spacy.__version__, "current_loads": current}))
