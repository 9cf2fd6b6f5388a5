"""The one rule for trying again."""

import asyncio
import logging
import random
import time

FIRST_SECONDS = 0.25


class Retry:
    """The pause doubles up to `longest`, and is cut at random so that clients do not move in step.

    It starts short again once failures have stayed away for a while. An outage is logged when it
    begins, when its cause changes and when it ends.
    """

    def __init__(self, log: logging.Logger, peer: str, longest: float) -> None:
        self._log, self._peer, self._longest = log, peer, longest
        self._pause = FIRST_SECONDS
        self._resumed_at = 0.0
        self._cause: str | None = None

    def succeeded(self) -> None:
        if self._cause is not None:
            self._log.info("regained %s", self._peer)
            self._cause = None

    async def failed(self, cause: str) -> None:
        """Returns when it is time to try again."""
        if self._cause is None and time.monotonic() - self._resumed_at > self._longest:
            self._pause = FIRST_SECONDS
        if cause != self._cause:
            self._log.warning("lost %s: %s", self._peer, cause)
            self._cause = cause
        await asyncio.sleep(self._pause * random.uniform(0.5, 1))
        self._pause = min(self._pause * 2, self._longest)
        self._resumed_at = time.monotonic()
