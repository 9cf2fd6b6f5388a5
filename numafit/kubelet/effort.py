"""A bound on the work of predicting one pod on one node."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import TypeVar

T = TypeVar("T")

# A step is one look at one NUMA node or set of them, and takes about a microsecond.
LIMIT = 40_000


class TooMuchWork(Exception):
    """The search was given up, and the caller must do with an approximation."""


class Effort:
    __slots__ = ("steps",)

    def __init__(self) -> None:
        self.steps = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > LIMIT:
            raise TooMuchWork

    def subsets(self, items: Sequence[T], size: int) -> Iterator[tuple[T, ...]]:
        for subset in combinations(items, size):
            self.spend(len(items) + 1)
            yield subset
