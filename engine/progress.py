"""How far a training run has come: enough to set the learning rate, log, and resume."""

import time
from dataclasses import dataclass, field

LOG_EVERY_SECONDS = 5.0


class Ticker:
    """Spaces out progress messages."""

    def __init__(self) -> None:
        self.started = self._last = time.monotonic()

    def due(self) -> bool:
        now = time.monotonic()
        if now - self._last < LOG_EVERY_SECONDS:
            return False
        self._last = now
        return True


@dataclass
class Epoch:
    """The batches of one pass that are in the tables. Workers finish them out of order."""

    number: int = 0
    done_below: int = 0
    done_above: list[int] = field(default_factory=list)
    words: int = 0
    documents: int = 0

    def is_done(self, batch: int) -> bool:
        return batch < self.done_below or batch in self.done_above

    def mark_done(self, batch: int) -> None:
        self.done_above.append(batch)
        while self.done_below in self.done_above:
            self.done_below += 1
            self.done_above.remove(self.done_below - 1)


@dataclass
class Progress:
    """One call of train(). A checkpoint stores it as it is."""

    serial: int  # Counts the model's runs, so that each draws other random numbers.
    epochs: int
    start_alpha: float
    end_alpha: float
    total_words: int | None
    total_documents: int | None
    compute_loss: bool
    epoch: Epoch = field(default_factory=Epoch)
    first_batch_crc: int | None = None
    trained_words: int = 0
    raw_words: int = 0
    loss: float = 0.0

    @property
    def finished(self) -> bool:
        return self.epoch.number >= self.epochs

    @property
    def share_of_epoch(self) -> float:
        if self.total_words:
            return min(1.0, self.epoch.words / self.total_words)
        return min(1.0, self.epoch.documents / (self.total_documents or 1))

    @property
    def alpha(self) -> float:
        """Falls in a straight line over the whole run."""
        share = (self.epoch.number + self.share_of_epoch) / self.epochs
        return self.start_alpha + (self.end_alpha - self.start_alpha) * share
