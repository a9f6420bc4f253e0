"""Latent semantic indexing: a truncated SVD, built in one pass from merged chunks."""

import contextlib
import logging
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from engine import checkpoint
from engine.arguments import integer, real, refuse
from engine.checkpoint import Mode, Snapshot
from engine.errors import CorpusError
from engine.files import StrPath
from engine.linalg import Matrix
from engine.processes import decompose_all
from engine.projection import Job, Projection, decompose, merge
from engine.training import derive_seed

logger = logging.getLogger(__name__)

_SETTINGS = ("num_topics", "chunksize", "decay", "power_iters", "extra_samples", "workers", "seed")


class LsiModel:
    """The leading singular values, `projection.s`, and term vectors, `projection.u`, of a corpus.

    A corpus is a scipy sparse matrix of terms x documents, an iterable of documents that are
    lists of (term number, weight), or the path of a Matrix Market file of documents x terms.
    """

    def __init__(
        self,
        corpus: Any = None,
        num_topics: int = 200,
        id2word: Mapping[int, str] | None = None,
        chunksize: int = 20_000,
        decay: float = 1.0,
        *,
        corpus_file: StrPath | None = None,
        power_iters: int = 3,
        extra_samples: int = 100,
        workers: int = 1,
        seed: int = 1,
        random_seed: int | None = None,
        **unsupported: object,
    ) -> None:
        refuse("LsiModel", unsupported)
        self.num_topics = integer("num_topics", num_topics, 1)
        self.chunksize = integer("chunksize", chunksize, 1, 2**63 - 1)
        self.decay = real("decay", decay, 0, 1)
        self.power_iters = integer("power_iters", power_iters, 0)
        self.extra_samples = integer("extra_samples", extra_samples, 0)
        self.workers = integer("workers", workers, 1, 4096)
        self.seed = integer("seed", seed if random_seed is None else random_seed, 0, 2**64 - 1)
        self.id2word = {int(term): str(word) for term, word in (id2word or {}).items()} or None
        # Replaced whole and never changed, so any thread may read or save it without a lock.
        self._state = (Projection.empty(0), 0)
        self._updating = threading.Lock()
        if corpus is not None and corpus_file is not None:
            raise TypeError("Give either corpus or corpus_file, and not both.")
        if corpus is not None or corpus_file is not None:
            self.add_documents(corpus if corpus_file is None else corpus_file)

    @property
    def projection(self) -> Projection:
        """It has fewer than `num_topics` columns if the corpus has a lower rank."""
        whole = self._state[0]
        return Projection(whole.u[:, : self.num_topics], whole.s[: self.num_topics])

    @property
    def docs_processed(self) -> int:
        return self._state[1]

    @property
    def num_terms(self) -> int:
        return len(self._state[0].u)

    def __repr__(self) -> str:
        return f"<LsiModel: {self.num_terms:,} terms x {len(self.projection.s):,} topics>"

    def add_documents(self, corpus: Any) -> None:
        """Fold in more documents. After an error, the first `docs_processed` are in the model."""
        sizes: list[int] = []
        with self._updating, contextlib.closing(self._projections(corpus, sizes)) as projections:
            for new in projections:
                old, documents = self._state
                self._state = (merge(old, new, self._rank, self.decay), documents + sizes.pop(0))
                logger.info("LSI: %d documents merged", self.docs_processed)
        if not len(self.projection.s):
            raise CorpusError(
                "Nothing to decompose: the corpus is empty, or all its weights are 0."
            )

    def __getitem__(self, bow: Iterable[tuple[int, float]]) -> list[tuple[int, float]]:
        """One document's (topic, value) pairs. For a whole corpus, use transform()."""
        return list(enumerate(self.transform([bow])[0].tolist()))

    def transform(self, corpus: Any) -> Matrix:
        """A matrix of documents x topics. Terms that the model hasn't met count for nothing."""
        from engine.matrices import chunks

        u = np.ascontiguousarray(self._trained().u)
        rows = [np.empty((0, u.shape[1]))]
        for chunk in chunks(corpus, self.chunksize, None):
            chunk.resize(len(u), chunk.shape[1])
            rows.append(chunk.T @ u)
        return np.concatenate(rows)

    def get_topics(self) -> Matrix:
        """A matrix of topics x terms."""
        return self._trained().u.T.copy()

    def show_topic(self, topicno: int, topn: int = 10) -> list[tuple[str, float]]:
        """The terms that weigh most in a topic, by name if there is an `id2word`."""
        u = self._trained().u
        weights = u[:, integer("topicno", topicno, 0, u.shape[1] - 1)]
        terms = np.argsort(-np.abs(weights), kind="stable")[: integer("topn", topn, 0)].tolist()
        names = self.id2word or {}
        return [(names.get(term, str(term)), float(weights[term])) for term in terms]

    def save(self, fname: StrPath) -> None:
        """Write a checkpoint atomically, at any time and from any thread."""
        whole, documents = self._state
        state = {
            "settings": {name: getattr(self, name) for name in _SETTINGS},
            "id2word": self.id2word,
            "documents": documents,
        }
        checkpoint.write(fname, Snapshot("LsiModel", state, {"u": whole.u, "s": whole.s}))

    @classmethod
    def load(cls, fname: StrPath, mmap: Mode = "c") -> Self:
        with checkpoint.reading(fname, "LsiModel", mmap) as snapshot:
            state, arrays = snapshot.state, snapshot.arrays
            model = cls(id2word=state["id2word"], **state["settings"])
            model._state = (Projection(arrays["u"], arrays["s"]), state["documents"])
        return model

    @property
    def _rank(self) -> int:
        """Topics carried between merges. The spare ones absorb most of the truncation error."""
        return self.num_topics + self.extra_samples // 4

    def _trained(self) -> Projection:
        if not len((projection := self.projection).s):
            raise RuntimeError("This model has no topics yet. Call add_documents() first.")
        return projection

    def _projections(self, corpus: Any, sizes: list[int]) -> Generator[Projection, None, None]:
        """Each chunk's projection in turn, with its number of documents appended to `sizes`."""
        # Imported on first use: Word2Vec and Doc2Vec have no need of scipy.
        from engine.matrices import chunks

        def jobs() -> Iterator[Job]:
            first, samples = self.docs_processed, self.num_topics + self.extra_samples
            terms = max(self.id2word) + 1 if self.id2word else None
            for chunk in chunks(corpus, self.chunksize, terms):
                sizes.append(chunk.shape[1])
                yield Job(
                    chunk, self._rank, samples, self.power_iters, derive_seed(self.seed, first)
                )
                first += chunk.shape[1]

        if self.workers == 1:
            yield from map(decompose, jobs())
        else:
            yield from decompose_all(jobs(), self.workers)
