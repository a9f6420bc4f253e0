"""Choose the parts of a long log that are worth parsing, in one pass and in bounded memory.

An error that progress follows is no cause. So what counts is the log's end, and before that each
new kind of error since the last progress.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from probes.evidence.logs import Log
from probes.ingest.losses import has_finite_loss
from probes.ingest.progress import step_of

# The largest block takes a quarter of a second to parse.
MAX_BLOCK, MIN_BLOCK = 256 << 10, 16 << 10
_BLOCKS_AT_END, _BLOCKS_WITH_ERRORS = 8, 8
# Parsing costs by the line, so less is kept of a log whose lines are very short.
_MAX_LINES_AT_END = 50_000
# How much of a block's end is searched for progress, and how many steps prove it.
_END_LENGTH, _MIN_STEPS = 2048, 3
_MAX_KNOWN_LINES = 100_000

_TROUBLE = (b"rror", b"RROR", b"Traceback", b"atal", b"illed", b"fault", b"WARN", b"Xid", b"nan")
_LINE_END = re.compile(r"[\r\n]")


class Block(NamedTuple):
    first_line: int
    line_feeds: int
    text: str


def excerpts(file: TextIO, log: Log, block_size: int) -> list[Block]:
    """Returns the blocks to parse, in order, and notes in `log` how much was passed over."""
    blocks = _blocks(file, log, block_size)
    first = next(blocks, None)
    if first is None:
        return []
    middle, end = _Middle(), deque[Block]()
    for block in blocks:
        end.append(block)
        while len(end) > 1 and _is_too_much(end):
            middle.consider(end.popleft())
    kept = [first, *middle.kept, *end]
    if not log.lines and not middle.has_blocks and kept[-1].text.endswith("\r"):
        kept = [_with_line_feeds(kept)]
        log.lines = kept[0].line_feeds
    log.skimmed = log.lines - sum(block.line_feeds for block in kept)
    if not kept[-1].text.endswith("\n"):
        log.lines += 1
    return kept


def _with_line_feeds(blocks: list[Block]) -> Block:
    """Returns as one block a whole log in which carriage returns alone end the lines."""
    text = "".join(block.text for block in blocks).replace("\r", "\n")
    return Block(1, text.count("\n"), text)


def _is_too_much(end: deque[Block]) -> bool:
    return len(end) > _BLOCKS_AT_END or sum(block.line_feeds for block in end) > _MAX_LINES_AT_END


def _blocks(file: TextIO, log: Log, size: int) -> Iterator[Block]:
    """Yields the whole text, cut at the ends of lines except in a line longer than a block."""
    rest = ""
    while True:
        chunk = _read(file, log, size)
        text = rest + chunk
        cut = (text.rfind("\n") + 1 or text.rfind("\r") + 1) if chunk else 0
        text, rest = (text[:cut], text[cut:]) if cut else (text, "")
        if not text:
            return
        block = Block(log.lines + 1, text.count("\n"), text)
        log.lines += block.line_feeds
        yield block


def _read(file: TextIO, log: Log, size: int) -> str:
    """Returns the next `size` characters or so. A read that fails returns nothing, so they are
    read in pieces, and a cut archive loses little."""
    pieces: list[str] = []
    try:
        while not log.damage and len(pieces) * MIN_BLOCK < size and (piece := file.read(MIN_BLOCK)):
            pieces.append(piece)
    except Exception as error:  # each decompressor has its own
        log.damage = str(error)
    return "".join(pieces)


class _Middle:
    """Keeps the last block that ended in progress, and after it those that show something new."""

    def __init__(self) -> None:
        self.kept: list[Block] = []
        self.has_blocks = False
        self._known_lines: set[int] = set()
        self._wants_next = False

    def consider(self, block: Block) -> None:
        self.has_blocks = True
        if _ends_in_progress(block.text):
            self.kept, self._known_lines, self._wants_next = [block], set(), False
        elif len(self.kept) < _BLOCKS_WITH_ERRORS:
            has_error = self._has_new_error(block.text)
            if has_error or self._wants_next:  # a traceback may run on into the next block
                self.kept.append(block)
            self._wants_next = has_error

    def _has_new_error(self, text: str) -> bool:
        """Whether a line tells of trouble that differs from earlier ones in more than numbers."""
        lines = set(text.encode().translate(None, b"0123456789").split(b"\n"))
        new = [line for line in lines if hash(line) not in self._known_lines]
        if len(self._known_lines) < _MAX_KNOWN_LINES:
            self._known_lines.update(map(hash, new))
        joined = b"\n".join(new)
        return any(word in joined for word in _TROUBLE)


def _ends_in_progress(text: str) -> bool:
    steps = set()
    for line in reversed(_LINE_END.split(text[-_END_LENGTH:])):
        if step := step_of(line):
            if has_finite_loss(line) is False:
                return False
            steps.add(step)
            if len(steps) == _MIN_STEPS:
                return True
    return False
