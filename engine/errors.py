"""What the engine raises, beside TypeError and ValueError for a wrong argument."""

from typing import Any


class CorpusError(ValueError):
    """The corpus can't be trained on as it is."""


class CheckpointError(ValueError):
    """The file is not a checkpoint that this version can load."""


class TrainingError(RuntimeError):
    """A computation failed: it diverged, LAPACK reported an error, or a worker process died."""


class RowAccessError(IndexError):
    """The debug build stopped an access that would have missed its row."""

    def __init__(self, array: str, row: int, rows: int, width: int, offset: int) -> None:
        self.array, self.row, self.rows, self.width, self.offset = array, row, rows, width, offset
        self.product = row * width
        problem = (
            f"but the offset was computed as {offset:,}: the index arithmetic overflowed"
            if 0 <= row < rows
            else "which is outside the array"
        )
        super().__init__(
            f"{array} ({rows:,} x {width:,}): row {row:,} x width {width:,} = {self.product:,}, "
            f"{problem}. The access was not made."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.array, self.row, self.rows, self.width, self.offset)
