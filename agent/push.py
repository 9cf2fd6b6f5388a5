"""Pushing events to an HTTP endpoint: in batches, in order, at least once."""

import http.client
import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import closing
from urllib.parse import urlsplit

from numafit.agent.history import History
from numafit.agent.store import Store
from numafit.errors import InputError

log = logging.getLogger(__name__)

BATCH_SIZE = 200
TIMEOUT_SECONDS = 10.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 30.0


class Pusher:
    """The id of the last event acknowledged is stored, so a restarted agent resumes after it."""

    def __init__(
        self,
        history: History,
        url: str,
        token: Callable[[], str | None] = lambda: None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        try:
            self._url = urlsplit(url)
            usable = self._url.scheme in ("http", "https") and bool(self._url.hostname)
            usable = usable and self._url.port != 0 and not self._url.username
        except ValueError:
            usable = False
        if not usable:
            raise InputError("--push-url must be an http or https URL, without a password in it")
        self._history, self._token, self._timeout = history, token, timeout
        self._has_news = threading.Event()
        self.failures = 0
        history.listeners.append(lambda _: self._has_news.set())
        history.ask(lambda store: _acknowledge(store, store.fact("pushed") or 0))

    def start(self) -> None:
        threading.Thread(target=self._run, name="push", daemon=True).start()

    def _run(self) -> None:
        delay, problem = _FIRST_RETRY_SECONDS, None
        while True:
            self._has_news.clear()
            try:
                if not self._push_a_batch():
                    self._has_news.wait()
                delay, problem = _FIRST_RETRY_SECONDS, None
            except (OSError, http.client.HTTPException, ValueError) as error:
                self.failures += 1
                if problem != (problem := str(error)):
                    log.warning("cannot push events to %s: %s", self._url.hostname, problem)
                time.sleep(delay * random.uniform(0.5, 1))
                delay = min(delay * 2, _LAST_RETRY_SECONDS)

    def _push_a_batch(self) -> bool:
        batch = self._history.ask(
            lambda store: store.documents("events", store.fact("pushed") or 0, BATCH_SIZE)
        ).result()
        if batch:
            self._post(b'{"events":[%s]}' % b",".join(document for _, document in batch))
            self._history.ask(lambda store: _acknowledge(store, batch[-1][0])).result()
        return bool(batch)

    def _post(self, body: bytes) -> None:
        # Not urllib, which follows a redirect with a GET and would report the batch delivered.
        url, headers = self._url, {"Content-Type": "application/json"}
        if token := self._token():
            headers["Authorization"] = f"Bearer {token}"
        connect = (
            http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        )
        with closing(connect(url.netloc, timeout=self._timeout)) as connection:
            target = (url.path or "/") + (f"?{url.query}" if url.query else "")
            connection.request("POST", target, body, headers)
            status = connection.getresponse().status
        if not 200 <= status < 300:
            raise http.client.HTTPException(f"it answered {status}")


def _acknowledge(store: Store, event_id: int) -> None:
    with store.db:
        store.set_fact("pushed", event_id)
