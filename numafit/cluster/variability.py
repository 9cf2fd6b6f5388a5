"""All agents' histories as one, grouped by the pods' real owners."""

import asyncio
import time
from contextlib import aclosing

from msgspec.structs import replace

from numafit.cluster.follower import Follower
from numafit.errors import InputError, Notice
from numafit.machine.score import Score
from numafit.observe.variability import Sample, summarize
from numafit.render.history import Variability
from numafit.render.json import warning_keys

MAX_PLACEMENTS = 100_000
_FRESH_SECONDS = 10
_AGENTS_AT_ONCE = 16
_GATHER_SECONDS = 20


class MergedHistory:
    def __init__(self, follower: Follower) -> None:
        self._follower, self._lock = follower, asyncio.Lock()
        self._last: tuple[float, Variability] | None = None

    async def variability(self) -> Variability:
        async with self._lock:
            if self._last is None or time.monotonic() - self._last[0] > _FRESH_SECONDS:
                merged = await self._gather()
                self._last = time.monotonic(), merged
            return self._last[1]

    async def _gather(self) -> Variability:
        follower, slots = self._follower, asyncio.Semaphore(_AGENTS_AT_ONCE)
        found: list[tuple[str, Sample]] = []
        scores: dict[Score, Score] = {}  # few differ, and they are most of a sample's size
        unread = dict.fromkeys(follower.agent_urls, "it was not read in time")
        share = MAX_PLACEMENTS // max(1, len(unread))

        async def read(node: str, url: str) -> None:
            own: list[tuple[str, Sample]] = []
            try:
                async with slots, aclosing(follower.agents.placements(url)) as placements:
                    async for placement in placements:
                        shared = scores.setdefault(placement.score, placement.score)
                        own.append(
                            (
                                placement.pod_uid,
                                replace(placement.sample(), node=node, score=shared),
                            )
                        )
                        if len(own) >= 2 * share:
                            del own[:share]
                del unread[node]
            except InputError as error:
                unread[node] = str(error)
            found.extend(own[-share:])

        try:
            async with asyncio.timeout(_GATHER_SECONDS):
                await asyncio.gather(*(read(*agent) for agent in list(follower.agent_urls.items())))
        except TimeoutError:
            pass  # those still unread are named below
        groups = await asyncio.to_thread(summarize, self._by_owner(found))
        warnings = [
            Notice("agent_left_out", f"{node} is left out: {cause}")
            for node, cause in sorted(unread.items())
        ]
        return Variability(tuple(groups), **warning_keys(warnings[:20]))

    def _by_owner(self, found: list[tuple[str, Sample]]) -> list[Sample]:
        """A pod that ended before we started goes with the known pods that its name resembles."""
        owners = self._follower.mirror.owners
        likely = {(s.namespace, s.workload): owners[uid][0] for uid, s in found if uid in owners}
        samples = []
        for uid, sample in found:
            guess = likely.get((sample.namespace, sample.workload), sample.workload)
            workload, run = owners.get(uid, (guess, None))
            samples.append(replace(sample, workload=workload, run=run))
        return samples
