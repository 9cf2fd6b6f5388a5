"""A bound on the searches that kubelet makes through subsets of NUMA nodes."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import TypeVar

T = TypeVar("T")

# Members of subsets looked at for one pod. The worst pod on 8 NUMA nodes needs about a tenth.
LIMIT = 150_000


class TooManySubsets(Exception):
    """The search was given up, and the caller must do with an approximation."""


class Effort:
    def __init__(self) -> None:
        self._left = LIMIT

    def subsets(self, items: Sequence[T], size: int) -> Iterator[tuple[T, ...]]:
        for subset in combinations(items, size):
            self._left -= size + 1
            if self._left < 0:
                raise TooManySubsets
            yield subset
