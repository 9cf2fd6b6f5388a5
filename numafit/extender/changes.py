"""Waiting for something to become true of a node."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from numafit.cluster.mirror import Mirror, Observer

_RECHECK_SECONDS = 0.1  # some conditions turn true with time alone


class NodeChanges(Observer):
    def __init__(self, mirror: Mirror) -> None:
        self._next: dict[str, asyncio.Event] = {}  # by node: set at its next change
        mirror.observers.append(self)

    async def until(self, node: str, condition: Callable[[], object], seconds: float) -> bool:
        """False if the time ran out."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while not condition():
            if loop.time() >= deadline:
                return False
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._next.setdefault(node, asyncio.Event()).wait()
        return True

    def node_changed(self, name: str) -> None:
        if event := self._next.pop(name, None):
            event.set()
