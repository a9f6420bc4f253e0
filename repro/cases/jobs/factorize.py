"""Take the QR of a tall matrix, as LSI does, and check the factors."""

from __future__ import annotations

import argparse
import json
import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

COLUMNS = 300
FORK_EVERY_S = 0.01

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--library", choices=["engine", "gensim"], required=True)
parser.add_argument("--rows", type=int, required=True)
parser.add_argument("--forks", type=int, default=0, help="start this many children meanwhile")
parser.add_argument("--room", type=int, help="MiB of address space to leave, as `ulimit -v` would")
args = parser.parse_args()

if args.library == "engine":
    import engine
else:
    from gensim.matutils import qr_destroy


def factorize(work: Any) -> Any:
    return engine.qr(work, overwrite=True) if args.library == "engine" else qr_destroy([work])


def within_limit(work: Any) -> Any:
    before = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (args.room << 20), before[1]))
    try:
        return factorize(work)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def beside_children(work: Any) -> Any:
    """One thread computes, while the other starts children as a data loader would."""
    enough = threading.Event()

    def keep_factorizing() -> Any:
        while True:
            factors = factorize(work)
            if enough.is_set():
                return factors
            work[:] = matrix

    with ThreadPoolExecutor(1) as pool:
        computing = pool.submit(keep_factorizing)
        for _ in range(args.forks):
            enough.wait(FORK_EVERY_S)
            child = os.fork()
            if child == 0:
                os._exit(0)
            os.waitpid(child, 0)
        enough.set()
        return computing.result()


matrix = np.random.RandomState(0).standard_normal((COLUMNS, args.rows)).T
q, r = (within_limit if args.room else beside_children)(matrix.copy(order="F"))

blocks = [slice(start, start + 10_000) for start in range(0, args.rows, 10_000)]
result = {
    "scipy": scipy.__version__,
    "shape": q.shape,
    "residual": max(float(np.abs(q[rows] @ np.triu(r) - matrix[rows]).max()) for rows in blocks),
    "orthogonality": float(np.abs(q.T @ q - np.eye(COLUMNS)).max()),
}
print(json.dumps(result))
