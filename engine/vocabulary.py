"""Counting a corpus, and the sampling tables that follow from the counts."""

import logging
import unicodedata
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.builds import Build
from engine.corpus import WORD_END, Corpus
from engine.errors import CorpusError
from engine.keys import KeyIndex
from engine.progress import Ticker

logger = logging.getLogger(__name__)

# A noise word takes the gradients of all the inputs that share it in one step, which overshoots
# and diverges if they are many. So they are at most a default window's worth, and fewer where
# one word is so likely that a step often draws it twice.
MOST_SHARING = 10


@dataclass(frozen=True)
class Survey:
    """What one pass over a corpus found."""

    words: list[str]  # Those that reach min_count, commonest first.
    counts: NDArray[np.int64]
    tags: KeyIndex
    documents: int
    total_words: int


def survey(corpus: Corpus, min_count: int, build: Build) -> Survey:
    lexicon, tags, ticker = build.kernel.Lexicon(), KeyIndex(), Ticker()
    documents = total = 0
    numbered = True
    for batch in corpus:
        total += lexicon.count(batch.text)
        documents += batch.finished
        for line in batch.tags or ():
            numbered = False
            for tag in line:
                tags.add(tag)
        if ticker.due():
            logger.info("counting: %d words in %d documents so far", total, documents)
    if not total:
        raise CorpusError(f"Nothing to train on: {corpus} is empty, or holds only blank lines.")
    words, counts = lexicon.frequent(min_count)
    if not words:
        raise CorpusError(
            f"The vocabulary is empty: none of the {lexicon.size:,} distinct words in {corpus} "
            f"occurs min_count={min_count} times. Lower min_count, or use more text."
        )
    logger.info(
        "%d words in %d documents; %d of %d distinct words reach min_count",
        *(total, documents, len(words), lexicon.size),
    )
    _warn_of_twins(words)
    if numbered:
        tags = KeyIndex(range(documents))
    elif all(row in tags for row in range(len(tags))):
        tags = KeyIndex(range(len(tags)))  # Shuffled numbers: callers expect tag i in row i.
    return Survey(words, counts, tags, documents, total)


def _warn_of_twins(words: list[str]) -> None:
    """Words are taken as written, and two that look the same may be different code points."""
    forms: dict[str, str] = {}
    for word in words:
        if (
            not word.isascii()
            and forms.setdefault(unicodedata.normalize("NFC", word), word) != word
        ):
            logger.warning(
                "%r occurs in two Unicode forms, which train as two words. "
                "Normalise the corpus, for example with unicodedata.normalize('NFC', text).",
                word,
            )
            return


class Sampler:
    """What the kernel needs to know of a vocabulary."""

    def __init__(
        self, words: list[str], counts: NDArray[np.int64], sample: float, power: float, build: Build
    ) -> None:
        self.made_for = (sample, power)
        self.lexicon = build.kernel.Lexicon()
        self.lexicon.count(WORD_END.join(map(str.encode, words)) + WORD_END)
        self.keep = (keep_probabilities(counts, sample) * 0xFFFFFFFF).astype(np.uint32)
        weights = counts.astype(np.float64) ** power
        self.noise = build.kernel.alias_table(weights)
        self.sharing = int(np.clip(weights.sum() / weights.max() / 2, 1, MOST_SHARING))


def keep_probabilities(counts: NDArray[np.int64], sample: float) -> NDArray[np.float64]:
    """The chance that an occurrence of each word is trained (Mikolov et al., 2013).

    A `sample` below 1 is a share of the corpus, and one from 1 up is a count.
    """
    if not sample:
        return np.ones(len(counts))
    threshold = sample * counts.sum(dtype=np.float64) if sample < 1 else sample
    ratio = threshold / counts.astype(np.float64)
    return np.minimum(np.sqrt(ratio) + ratio, 1.0)
