"""One measured training in a process of its own. The same code drives both libraries.

Usage: engine_trial.py LIBRARY MODEL CORPUS OPTIONS_JSON PAIRS_FOLDER. Prints one line of JSON.
"""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

PAIR_FILES = ("wordsim353.tsv", "simlex999.txt")
# Documents whose vector is inferred again and looked up among all the trained ones.
RETRIEVAL_QUERIES = 300


def train(library: Any, model: str, corpus: str, options: dict[str, Any]) -> Any:
    if model != "LsiModel":
        return getattr(library, model)(corpus_file=corpus, **options)
    if library.__name__ == "engine":
        return library.LsiModel(corpus, **options)
    stream = importlib.import_module("gensim.corpora").MmCorpus(corpus)
    # Without id2word, gensim would spend an extra pass on counting the terms.
    names = {term: str(term) for term in range(stream.num_terms)}
    return library.LsiModel(stream, id2word=names, **options)


def peak_megabytes() -> float:
    """From /proc, because ru_maxrss starts at the size of the parent."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def spearman(vectors: Any, pairs: Path) -> float:
    from scipy.stats import spearmanr

    rows = [line.lower().split("\t") for line in pairs.read_text().splitlines() if line[0] != "#"]
    known = [row for row in rows if row[0] in vectors and row[1] in vectors]
    cosines = [vectors.similarity(first, second) for first, second, _ in known]
    return float(spearmanr(cosines, [float(row[2]) for row in known]).statistic)


def retrieval(model: Any, corpus: str) -> float:
    """How often a document's inferred vector has that document among its ten nearest."""
    lines = Path(corpus).read_text().splitlines()
    long_enough = [number for number, line in enumerate(lines) if line.count(" ") >= 20]
    numbers = np.random.default_rng(0).choice(long_enough, RETRIEVAL_QUERIES, replace=False)
    inferred = np.array([model.infer_vector(lines[i].split(), epochs=20) for i in numbers])
    table = model.dv.vectors
    scores = inferred @ table.T
    scores /= np.maximum(np.linalg.norm(table, axis=1), 1e-30)
    own = scores[np.arange(len(numbers)), numbers]
    return float(np.mean((scores >= own[:, None]).sum(axis=1) <= 10))


def main(name: str, model: str, corpus: str, options_json: str, pairs: str) -> None:
    library = importlib.import_module({"gensim": "gensim.models"}.get(name, name))
    options = json.loads(options_json)
    wall, cpu = time.perf_counter(), time.process_time()
    trained = train(library, model, corpus, options)
    result: dict[str, Any] = {
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - cpu,
        "megabytes": peak_megabytes(),
    }
    if model == "LsiModel":
        result["singular_values"] = trained.projection.s.tolist()
    elif options.get("dm", 1):  # PV-DBOW trains no word vectors.
        result["spearman"] = float(
            np.mean([spearman(trained.wv, Path(pairs, f)) for f in PAIR_FILES])
        )
    if model == "Doc2Vec":
        result["retrieval"] = retrieval(trained, corpus)
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
