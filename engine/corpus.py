"""A text file or an iterable of documents, as a stream of small batches of packed text.

Packed text is UTF-8 with WORD_END after a word and LINE_END after a document. A document longer
than a batch continues in the next one, so none is too long and memory stays bounded. It is cut
in the middle of what has been read, so that its last piece never leaves a word without neighbours.
"""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from engine.errors import CorpusError
from engine.files import StrPath, open_text

Tag = str | int

WORD_END, LINE_END = b"\xff", b"\xfe"
# About 10,000 words: a few milliseconds of training, which is how long a pause or Ctrl-C waits.
# Checkpoints count progress in batches, so these two sizes are part of their format.
BATCH_BYTES = 1 << 16
PIECE_WORDS = 10_000
# Past this, a run of characters without a space is not a word but a file of another kind.
LONGEST_WORD_BYTES = 1 << 20

# What str.split() splits on, and also DOS's end-of-file mark and the byte order marks that
# concatenating files leaves inside.
_ASCII_SPACES = b" \t\v\f\x1a\x1c\x1d\x1e\x1f"
_PACK = bytes.maketrans(_ASCII_SPACES + b"\n", WORD_END * len(_ASCII_SPACES) + LINE_END)
_WIDE_SPACES = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]")


class TaggedDocument(NamedTuple):
    """A document for Doc2Vec: its words, and the keys of the vectors that it trains."""

    words: Sequence[str]
    tags: Sequence[Tag]


@dataclass(frozen=True)
class Batch:
    text: bytes
    lines: int
    first: int  # The document number of its first line.
    finished: int  # How many documents end here: all lines, or all but a last that continues.
    tags: list[Sequence[Tag]] | None = None  # For each line. None: its document number.


class TextFile:
    """One document a line, with words between white space."""

    one_shot = False

    def __init__(self, path: StrPath) -> None:
        self.path = path

    def __str__(self) -> str:
        return os.fspath(self.path)

    def __iter__(self) -> Iterator[Batch]:
        line, rest = 0, b""
        with open_text(self.path) as file:
            while characters := file.read(BATCH_BYTES):
                if len(characters) < BATCH_BYTES and not characters.endswith("\n"):
                    characters += "\n"  # The same batches, with or without a last newline.
                text = rest + self._pack(characters, line)
                if cut := text.rfind(LINE_END) + 1:
                    lines = text.count(LINE_END)
                    yield Batch(text[:cut], lines, line, finished=lines)
                    line += lines
                elif cut := text.rfind(WORD_END, 0, len(text) // 2) + 1:
                    yield Batch(text[:cut] + LINE_END, 1, line, finished=0)
                elif len(text) // 2 > LONGEST_WORD_BYTES:
                    raise CorpusError(
                        f"{self}, line {line + 1:,}: over {LONGEST_WORD_BYTES:,} bytes without a "
                        "space. Split the text into words, with spaces between them."
                    )
                rest = text[cut:]
        if rest:
            yield Batch(rest + LINE_END, 1, line, finished=1)

    def _pack(self, text: str, lines_before: int) -> bytes:
        def refuse(position: int, problem: str, guess: str) -> CorpusError:
            line = lines_before + text.count("\n", 0, position) + 1
            return CorpusError(
                f"{self}, line {line:,}: {problem}, so the encoding is not UTF-8. "
                f"Convert the file, for example with `iconv -f {guess} -t UTF-8`."
            )

        if "\0" in text:
            raise refuse(text.index("\0"), "a NUL byte, as in UTF-16 or binary data", "UTF-16LE")
        if not text.isascii():
            text = _WIDE_SPACES.sub(" ", text)
        try:
            return text.encode().translate(_PACK)
        except UnicodeEncodeError as error:
            byte = ord(text[error.start]) & 0xFF
            raise refuse(error.start, f"invalid byte {byte:#04x}", "WINDOWS-1252") from None


class Documents:
    """An iterable of lists of words or, if `tagged`, of objects with `words` and `tags`."""

    def __init__(self, documents: Iterable[Any], tagged: bool) -> None:
        self.documents, self.tagged = documents, tagged
        self.one_shot = isinstance(documents, Iterator)

    def __str__(self) -> str:
        return "the corpus"

    def __iter__(self) -> Iterator[Batch]:
        lines: list[bytes] = []
        tags: list[Sequence[Tag]] = []
        first = size = 0

        def take(finished: int) -> Batch:
            nonlocal lines, tags, first, size
            text = LINE_END.join(lines) + LINE_END
            batch = Batch(text, len(lines), first, finished, tags if self.tagged else None)
            lines, tags, first, size = [], [], first + finished, 0
            return batch

        for number, document in enumerate(self.documents):
            words, labels = _untag(document, number) if self.tagged else (document, ())
            for piece, text in enumerate(_pack_words(words, number)):
                if piece:
                    yield take(finished=len(lines) - 1)
                lines.append(text)
                tags.append(labels)
                size += len(text) + 1
            if size >= BATCH_BYTES:
                yield take(finished=len(lines))
        if lines:
            yield take(finished=len(lines))


Corpus = TextFile | Documents


def open_corpus(documents: Iterable[Any] | None, path: StrPath | None, *, tagged: bool) -> Corpus:
    if documents is None and path is not None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"corpus_file must be a path, not {type(path).__name__}")
        return TextFile(path)
    if documents is None or path is not None:
        raise TypeError("Give either an iterable of documents or corpus_file, and not both.")
    if isinstance(documents, str | bytes | os.PathLike):
        raise TypeError("The corpus must be an iterable of documents. For a path, use corpus_file.")
    return Documents(documents, tagged)


def require_repeatable(corpus: Corpus, reason: str) -> None:
    if corpus.one_shot:
        raise CorpusError(
            f"The corpus is a one-shot iterator, such as a generator, but {reason}. "
            "Pass a list, an object whose __iter__ starts again, or corpus_file."
        )


def _untag(document: Any, number: int) -> tuple[Any, Sequence[Tag]]:
    try:
        words, tags = document.words, document.tags
    except AttributeError:
        raise CorpusError(
            f"Document {number:,} is a {type(document).__name__}. Pass TaggedDocument(words, tags)."
        ) from None
    if isinstance(tags, str | bytes) or not hasattr(tags, "__iter__"):
        raise CorpusError(f"Document {number:,}: tags must be a list, such as [{tags!r}].")
    return words, tuple(tags)


def _pack_words(words: Any, number: int) -> Iterator[bytes]:
    """One document, in pieces of about PIECE_WORDS words. An empty one is one empty piece."""
    if isinstance(words, str | bytes) or not hasattr(words, "__iter__"):
        raise CorpusError(
            f"Document {number:,} is a {type(words).__name__}, not a list of words. "
            "Split it first, for example with text.split()."
        )
    stream = iter(words)
    ahead = list(itertools.islice(stream, 2 * PIECE_WORDS))
    while len(ahead) == 2 * PIECE_WORDS:
        yield _join(ahead[:PIECE_WORDS], number)
        ahead = [*ahead[PIECE_WORDS:], *itertools.islice(stream, PIECE_WORDS)]
    yield _join(ahead, number)


def _join(words: list[Any], number: int) -> bytes:
    try:
        return WORD_END.join(map(str.encode, words))
    except TypeError:
        wrong = next(word for word in words if not isinstance(word, str))
        raise CorpusError(f"Document {number:,}: the word {wrong!r} must be a str.") from None
    except UnicodeEncodeError as error:
        raise CorpusError(
            f"Document {number:,}: the word {error.object!r} holds a lone surrogate. "
            "It was probably decoded with the wrong encoding."
        ) from None
