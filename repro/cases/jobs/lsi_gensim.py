"""Drive gensim's distributed LSI worker as its dispatcher would, with no network between them."""

from __future__ import annotations

import argparse
import json
import pickle
from typing import TYPE_CHECKING

import numpy as np
from gensim.models.lsi_worker import Worker

if TYPE_CHECKING:
    from repro.cases.jobs.rounds import rounds
else:
    from rounds import rounds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--terms", type=int, required=True)
parser.add_argument("--topics", type=int, required=True)
parser.add_argument("--rounds", type=int, required=True)
parser.add_argument("--every", type=float, required=True, help="seconds between chunks")
args = parser.parse_args()

names = {term: f"w{term}" for term in range(args.terms)}
worker = Worker()
worker.initialize(0, None, id2word=names, num_topics=args.topics, extra_samples=0, power_iters=0)

random = np.random.RandomState(0)
for _ in rounds(args.rounds, args.every):
    chunk = random.randint(args.terms, size=(args.topics, 30)).tolist()
    worker.reset()
    worker.processjob([[(term, 1.0) for term in sorted(set(terms))] for terms in chunk])
    reply = pickle.dumps(worker.getstate(), pickle.HIGHEST_PROTOCOL)

u = pickle.loads(reply).u
result = {
    "numpy": np.__version__,
    "documents": worker.model.docs_processed,
    "projection": u.shape,
    "orthogonality": float(np.abs(u.T @ u - np.eye(args.topics)).max()),
}
print(json.dumps(result))
