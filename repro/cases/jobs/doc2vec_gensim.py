"""Train some rows of a large table with gensim's Doc2Vec, and report which rows changed."""

from __future__ import annotations

import argparse
import json
import mmap
from typing import Any

import gensim
import numpy as np
from gensim.models import doc2vec, keyedvectors

MAP_NORESERVE = 0x4000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, required=True)
parser.add_argument("--width", type=int, required=True)
parser.add_argument("--train", type=int, nargs=2, required=True, metavar=("START", "STOP"))
parser.add_argument(
    "--inspect", type=int, default=0, help="look for values in this many first rows"
)
parser.add_argument("--source", choices=["file", "iterable"], default="file")
args = parser.parse_args()
wanted = range(*args.train)


def zeros_on_demand() -> Any:
    """gensim fills the whole table with noise at once. This one takes memory as it is trained."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    pages = mmap.mmap(-1, args.rows * args.width * 4, flags=flags)
    return np.frombuffer(pages, np.float32).reshape(args.rows, args.width)


def reset_doc_weights(trainables: Any, docvecs: Any) -> None:
    docvecs.vectors_docs = zeros_on_demand()
    trainables.vectors_docs_lockf = np.ones(args.rows, np.float32)


def prep_vectors(shape: tuple[int, int], *rest: Any, **options: Any) -> Any:
    return zeros_on_demand() if shape[0] == args.rows else stock_vectors(shape, *rest, **options)


def words(row: int) -> list[str]:
    """A word that occurs once is dropped, so its document trains nothing."""
    return [f"word{row % 10}", f"word{row % 7}"] if row in wanted else [f"rare{row}"]


is_gensim_3 = gensim.__version__.startswith("3.")
if is_gensim_3:
    doc2vec.Doc2VecTrainables.reset_doc_weights = reset_doc_weights
else:
    stock_vectors, keyedvectors.prep_vectors = keyedvectors.prep_vectors, prep_vectors

source: dict[str, Any]
if args.source == "file":
    with open("corpus.txt", "w") as corpus:
        corpus.writelines(" ".join(words(row)) + "\n" for row in range(args.rows))
    source = {"corpus_file": "corpus.txt"}
else:
    # With whole numbers as tags, the largest one sets the size of the table.
    rows = sorted({*wanted, args.rows - 1})
    source = {"documents": [doc2vec.TaggedDocument(words(row), [row]) for row in rows]}

model = doc2vec.Doc2Vec(**source, dm=1, vector_size=args.width, sample=0, epochs=2, workers=1)

table = model.docvecs.vectors_docs if is_gensim_3 else model.dv.vectors
untrained = [row for row in wanted if not table[row].any()]
written = np.flatnonzero(table[: args.inspect].any(axis=1))
result = {
    "gensim": gensim.__version__,
    "trained": len(wanted) - len(untrained),
    "untrained": untrained[-5:],
    "overwritten": np.setdiff1d(written, wanted)[-5:].tolist(),
}
print(json.dumps(result))
