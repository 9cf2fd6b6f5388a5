"""Holding a long poll on each agent, and reading their histories."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Callable
from functools import lru_cache
from typing import Self

import aiohttp
from msgspec import Raw, Struct

from numafit.clients.endpoint import Credentials, refusal
from numafit.errors import InputError
from numafit.kube.usage import Usage
from numafit.machine.cpuset import CpuSet
from numafit.machine.topology import Topology
from numafit.observe.history import Placement
from numafit.observe.node import Kubelet
from numafit.render.history import Placements
from numafit.render.json import decode
from numafit.render.state import LONG_POLL_SECONDS, AgentState

_MAX_REPLY_BYTES = 8 << 20
_REPLY_SECONDS = 5  # beyond any wait that was asked for
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 5.0
_LEAST_PAUSE_SECONDS = 0.01  # so that an agent that never waits cannot have all our time
_CONNECTING_AT_ONCE = 64


class _State(Struct):
    """A `AgentState` whose topology, the same on like nodes and on every reply, is read once."""

    version: str
    topology: Raw
    reserved_cpus: CpuSet | None
    kubelet: Kubelet
    usage: Usage | None = None
    pod_usage: dict[str, Usage] = {}


class Agents:
    """An async context manager. aiohttp, because httpx's pool slows with the square of its size."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._connecting = asyncio.Semaphore(_CONNECTING_AT_ONCE)

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._credentials.tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def follow(
        self, url: str, on_state: Callable[[AgentState], None], on_failure: Callable[[str], None]
    ) -> None:
        version, delay = None, _FIRST_RETRY_SECONDS
        # The first wait is cut short at random, so that the polls do not all return together.
        wait = random.uniform(1, LONG_POLL_SECONDS)
        while True:
            began = time.monotonic()
            try:
                if version is None:
                    # The slot is given up after a moment, so dead agents cannot hold up the rest.
                    await self._connecting.acquire()
                    asyncio.get_running_loop().call_later(0.05, self._connecting.release)
                    state = _parse_state(await self._get(f"{url}/v1/state", {}, 0))
                else:
                    query = {"after": version, "wait": f"{wait:.1f}"}
                    state = _parse_state(await self._get(f"{url}/v1/state", query, wait))
                    wait = LONG_POLL_SECONDS
                on_state(state)
            except Exception as error:  # whatever an agent says, it costs only its own node
                on_failure(str(error)[:200] or type(error).__name__)
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                version, delay = None, min(delay * 2, _LAST_RETRY_SECONDS)
                continue
            least = 1 if state.version == version else _LEAST_PAUSE_SECONDS
            version, delay = state.version, _FIRST_RETRY_SECONDS
            del state
            await asyncio.sleep(max(0, began + least - time.monotonic()))

    async def placements(self, url: str) -> AsyncGenerator[Placement, None]:
        after = 0
        while True:
            page = decode(
                await self._get(f"{url}/v1/placements", {"after": str(after)}, 0), Placements
            )
            for placement in page.placements:
                yield placement
            if page.next is None or page.next <= after or not page.placements:
                return
            after = page.next

    async def _get(self, url: str, query: dict[str, str], wait: float) -> bytes:
        timeout, body = aiohttp.ClientTimeout(total=wait + _REPLY_SECONDS), b""
        try:
            async with self._session.get(
                url,
                params=query,
                headers=self._credentials.headers,
                timeout=timeout,
                allow_redirects=False,
            ) as reply:
                async for chunk in reply.content.iter_any():
                    if len(body := body + chunk) > _MAX_REPLY_BYTES:
                        raise InputError("its reply is too large")
        except TimeoutError as error:
            raise InputError("it did not reply in time") from error
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(getattr(error, "os_error", error), "strerror", None) or error
            raise InputError(f"cannot reach it: {cause}") from error
        if reply.status != 200:
            raise InputError(refusal(reply.status, body))
        return body


def _parse_state(body: bytes) -> AgentState:
    try:
        told = decode(body, _State)
        topology, record = _topology(bytes(told.topology)), told.kubelet.cpu_record
    except InputError as error:
        raise InputError(f"its reply makes no sense: {error}") from error
    if not topology.cpus or (record and not record.accounted <= topology.cpus):
        raise InputError("its kubelet's record names CPUs that the machine lacks")
    return AgentState(
        version=told.version,
        topology=topology,
        reserved_cpus=told.reserved_cpus,
        kubelet=told.kubelet,
        usage=told.usage,
        pod_usage=told.pod_usage,
    )


@lru_cache(maxsize=256)
def _topology(text: bytes) -> Topology:
    return decode(text, Topology)
