"""Knowing that a thread or a task has died or is stuck, so that `/healthz` can say so."""

import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

STUCK_SECONDS = 120.0


class Worker:
    """A loop that should never end. It may wait for work for ever, but not do one piece for ever.

    Start it with `start_thread` or `run`, and do each piece of work inside `working()`.
    """

    def __init__(self, name: str, stuck_seconds: float = STUCK_SECONDS) -> None:
        self.name = name
        self._stuck_seconds = stuck_seconds
        self._working_since: float | None = None
        self._death: str | None = None

    @property
    def problem(self) -> str | None:
        since = self._working_since
        if since is not None and (seconds := time.monotonic() - since) > self._stuck_seconds:
            return f"the {self.name} worker has been stuck for {seconds:.0f} s"
        return self._death

    def start_thread(self, loop: Callable[[], object]) -> threading.Thread:
        def watched() -> None:
            with self._noting_its_end():
                loop()

        # A daemon, since a read of a hung file system cannot be interrupted.
        thread = threading.Thread(target=watched, name=self.name, daemon=True)
        thread.start()
        return thread

    async def run(self, loop: Awaitable[object]) -> None:
        """An error ends only this worker: it is logged and becomes its `problem`."""
        with self._noting_its_end():
            await loop

    @contextmanager
    def working(self) -> Iterator[None]:
        self._working_since = time.monotonic()
        try:
            yield
        finally:
            self._working_since = None

    @contextmanager
    def _noting_its_end(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._death = f"the {self.name} worker died: {error!r}"
            log.exception("the %s worker died", self.name)
        finally:
            self._death = self._death or f"the {self.name} worker has stopped"
