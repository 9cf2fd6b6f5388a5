"""A share of the event loop's time, for work that must not keep the verbs waiting."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import process_time


class Budget:
    """Time is earned at `share` of the clock's pace, and at most `burst_seconds` is saved up."""

    def __init__(self, clock: Callable[[], float], share: float, burst_seconds: float) -> None:
        self._clock, self._share, self._burst_seconds = clock, share, burst_seconds
        self._seconds = burst_seconds
        self._earned_at = clock()

    def has_time(self) -> bool:
        now = self._clock()
        earned = max(0, now - self._earned_at) * self._share
        self._seconds = min(self._seconds + earned, self._burst_seconds)
        self._earned_at = now
        return self._seconds > 0

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = process_time()
        yield
        self._seconds -= process_time() - began
