"""Pushing events to an HTTP endpoint: in batches, in order, at least once."""

import asyncio
import logging
from collections.abc import Callable
from urllib.parse import urlsplit

from numafit.agent.history import History
from numafit.agent.store import Store
from numafit.clients.http import Http
from numafit.clients.retry import Retry
from numafit.errors import InputError, NumafitError, RemoteError
from numafit.liveness import Worker

log = logging.getLogger(__name__)

BATCH_SIZE = 200
TIMEOUT_SECONDS = 10.0
_LONGEST_RETRY_SECONDS = 30
_MAX_REPLY_BYTES = 8 << 20


class Pusher:
    """The id of the last event acknowledged is stored, so a restarted agent resumes after it."""

    def __init__(
        self,
        history: History,
        url: str,
        token: Callable[[], str | None] = lambda: None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._history, self._url, self._token, self._timeout = history, url, token, timeout
        self._retry = Retry(log, f"the receiver of events at {_host(url)}", _LONGEST_RETRY_SECONDS)
        self.worker = Worker("push")
        self.failures = 0
        # From now on the store counts the events that retention removes unsent.
        history.submit(lambda store: _acknowledge(store, store.fact("pushed") or 0))

    async def run(self) -> None:
        loop, has_news = asyncio.get_running_loop(), asyncio.Event()
        self._history.listeners.append(
            lambda _: loop.is_closed() or loop.call_soon_threadsafe(has_news.set)
        )
        async with Http() as http:
            while True:
                has_news.clear()
                try:
                    with self.worker.working():
                        has_pushed = await self._push_a_batch(http)
                except NumafitError as error:
                    self.failures += 1
                    await self._retry.failed(str(error))
                    continue
                self._retry.succeeded()
                if not has_pushed:
                    await has_news.wait()

    async def _push_a_batch(self, http: Http) -> bool:
        source, batch = await asyncio.wrap_future(self._history.submit(_unsent))
        if not batch:
            return False
        headers = [("Content-Type", "application/json")]
        if token := self._token():
            headers.append(("Authorization", f"Bearer {token}"))
        reply = await http.request(
            "POST",
            self._url,
            headers=headers,
            body=b'{"events":[%s]}' % b",".join(document for _, document in batch),
            seconds=self._timeout,
            max_bytes=_MAX_REPLY_BYTES,
        )
        if not reply.is_success:
            raise RemoteError(f"it answered {reply.status}", reply.status)

        def acknowledge(store: Store) -> None:
            if store is source:  # else the history has just moved to a file with older events
                _acknowledge(store, batch[-1][0])

        await asyncio.wrap_future(self._history.submit(acknowledge))
        return True


def _host(url: str) -> str:
    """The one part that may be logged: a path or a query is often the secret."""
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.port != 0 and not parts.username
    except ValueError:
        is_usable = False
    if not (is_usable and parts.hostname):
        raise InputError("--push-url must be an http or https URL, without a password in it")
    return parts.hostname


def _unsent(store: Store) -> tuple[Store, list[tuple[int, bytes]]]:
    return store, store.documents("events", store.fact("pushed") or 0, BATCH_SIZE)


def _acknowledge(store: Store, event_id: int) -> None:
    with store.db:
        store.set_fact("pushed", event_id)
