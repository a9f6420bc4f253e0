"""LSI's input, as a stream of sparse chunks of terms x documents."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from engine import matrix_market
from engine.errors import CorpusError
from engine.guards import check_blas_length


def chunks(corpus: Any, size: int, terms: int | None) -> Iterator[Any]:
    """Checked float64 chunks of at most `size` documents, over `terms` terms if that is known."""
    first = 0
    for chunk in _read(corpus, size):
        if chunk.dtype.kind not in "biuf":
            raise CorpusError(f"LSI needs real weights, not {chunk.dtype}.")
        chunk = sparse.csc_array(chunk, dtype=np.float64)
        if not (finite := np.isfinite(chunk.data)).all():
            entry = int(finite.argmin())
            document = first + int(np.searchsorted(chunk.indptr, entry, side="right")) - 1
            raise CorpusError(
                f"Document {document:,}, term {chunk.indices[entry]:,} (both from 0) has the "
                f"weight {chunk.data[entry]}. Replace NaN and infinity before LSI."
            )
        if terms is not None:
            if chunk.nnz and chunk.indices.max() >= terms:
                raise CorpusError(
                    f"The corpus uses term {chunk.indices.max():,}, but id2word ends at "
                    f"{terms - 1:,}. A matrix must be terms x documents: transpose it if need be."
                )
            chunk.resize(terms, chunk.shape[1])
        check_blas_length(chunk.shape[0])
        first += chunk.shape[1]
        yield chunk


def _read(corpus: Any, size: int) -> Iterator[Any]:
    if isinstance(corpus, str | os.PathLike):
        yield from matrix_market.chunks(corpus, size)
    elif sparse.issparse(corpus) or (isinstance(corpus, np.ndarray) and corpus.ndim == 2):
        columns = sparse.csc_array(corpus)
        for start in range(0, columns.shape[1], size):
            yield columns[:, start : start + size]
    elif isinstance(corpus, Iterable):
        documents = iter(corpus)
        while (chunk := from_bags(itertools.islice(documents, size))).shape[1]:
            yield chunk
    else:
        raise TypeError(
            "The corpus must be a sparse matrix, the path of a Matrix Market file, or an iterable "
            f"of [(term, weight), ...], not {type(corpus).__name__}."
        )


def from_bags(bags: Iterable[Iterable[tuple[int, float]]]) -> Any:
    """Documents of (term number, weight) pairs, as the columns of a matrix."""
    pairs: list[tuple[int, float]] = []
    starts = [0]
    advice = "Each document must be a list of (term number, weight), with term numbers from 0."
    for bag in bags:
        if not isinstance(bag, Iterable):
            raise CorpusError(advice)
        pairs.extend(bag)
        starts.append(len(pairs))
    try:
        table = np.array(pairs, np.float64) if pairs else np.empty((0, 2))
    except (TypeError, ValueError):
        raise CorpusError(advice) from None
    if table.shape[1:] != (2,):
        raise CorpusError(advice)
    terms, weights = table.T
    if not (np.isfinite(terms) & (terms >= 0) & (terms == np.floor(terms))).all():
        raise CorpusError(advice)
    height = check_blas_length(int(terms.max(initial=0)) + 1)
    return sparse.csc_array(
        (weights.copy(), terms.astype(np.int64), starts), shape=(height, len(starts) - 1)
    )
