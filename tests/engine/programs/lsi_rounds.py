"""LSI over ROUNDS chunks in two workers. Prints their growth in projections a round."""

import sys

import numpy as np
import psutil

import engine

TERMS, TOPICS, WARM_UP = 20_000, 16, 8
rounds, sizes = int(sys.argv[1]), []


def documents():
    rng = np.random.default_rng(0)
    for _ in range(WARM_UP + rounds):
        sizes.append(sum(worker.memory_info().rss for worker in psutil.Process().children()))
        for _ in range(TOPICS):
            yield [(term, 1.0) for term in [TERMS - 1, *rng.integers(TERMS, size=300)]]


model = engine.LsiModel(documents(), TOPICS, chunksize=TOPICS, extra_samples=0, workers=2)
assert model.docs_processed == TOPICS * (WARM_UP + rounds)
print(np.polyfit(range(rounds), sizes[WARM_UP:], 1)[0] / (TERMS * TOPICS * 8))
