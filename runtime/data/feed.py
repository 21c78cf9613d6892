"""Numbered batches. A batch follows from its number, the seed and the rank, and from nothing
that happened before, which is what lets a resumed run equal an unbroken one."""

from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Array, Shape

Indices = NDArray[np.int64]

_BATCHES_AHEAD = 2


class Stream(NamedTuple):
    """One reader's share of a source: of every `ranks` samples in a row, it takes one."""

    seed: tuple[int, ...] = (0,)  # The same on every rank.
    rank: int = 0
    ranks: int = 1

    def random(self, purpose: str, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, *numbers, *purpose.encode()])

    def positions(self, batch: int, batch_size: int) -> Indices:
        """Where a batch's samples lie, counted through all epochs."""
        first = batch * batch_size * self.ranks
        return np.arange(first + self.rank, first + batch_size * self.ranks, self.ranks)

    def draws(self, batch: int, batch_size: int, each: int) -> NDArray[np.float64]:
        """Numbers in [0, 1) for each sample, the same however many ranks share the batch."""
        drawn = self.random("draws", batch).random((batch_size * self.ranks, each))
        return drawn[self.rank :: self.ranks]


class Feed(ABC):
    """A data layer's source. Opening one is cheap, and reads no more than its first record."""

    shapes: list[Shape]  # Of the tops, in the first batch.
    is_quick = False  # Whether reading a batch takes less time than handing it to a thread.
    threads = 1  # How many may decode images. The first batch reads it.

    @abstractmethod
    def batch(self, number: int) -> list[Array]:
        """A new array for each top."""


class Prefetcher:
    """Reads ahead in a thread, on the guess that batches are asked for in order."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._reader = ThreadPoolExecutor(1, "protolint-prefetch")
        self._pending: dict[int, Future[list[Array]]] = {}

    def batch(self, number: int) -> list[Array]:
        if self._feed.is_quick:
            return self._feed.batch(number)
        if number not in self._pending:
            for future in self._pending.values():
                future.cancel()
            self._pending.clear()
        for wanted in range(number, number + 1 + _BATCHES_AHEAD):
            if wanted not in self._pending:
                self._pending[wanted] = self._reader.submit(self._feed.batch, wanted)
        return self._pending.pop(number).result()
