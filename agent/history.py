"""The history, on a thread of its own, so that no fault of a disk reaches scans or metrics."""

import fcntl
import logging
import os
import queue
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from numafit.agent.retention import Retention, enforce_cap, sweep
from numafit.agent.store import Store, Tally
from numafit.errors import DamagedStore, InputError, Notice, StoreError
from numafit.liveness import Worker
from numafit.observe.history import Event
from numafit.observe.node import Node

log = logging.getLogger(__name__)
T = TypeVar("T")

FILE_NAME = "history.sqlite"
MAX_MEMORY_BYTES = 8 << 20  # the cap on a history that has no disk
MAX_METRIC_GROUPS = 100
_SWEEP_SECONDS = 600
_MAX_BACKLOG = 20
_FAULTS = (sqlite3.Error, OSError, InputError, StoreError)


@dataclass(frozen=True)
class HistoryStatus:
    degraded: str | None = None
    set_aside: str | None = None
    size_bytes: int | None = None
    dropped_unsent: int = 0
    tallies: tuple[Tally, ...] = ()

    @property
    def warnings(self) -> list[Notice]:
        dropped = self.dropped_unsent and f"retention dropped {self.dropped_unsent} unsent events"
        texts = {
            "history_degraded": self.degraded,
            "history_set_aside": self.set_aside,
            "events_dropped": dropped,
        }
        return [Notice(code, text) for code, text in texts.items() if text]


class History:
    """Work is done in the order given, so a read sees every look recorded before it."""

    def __init__(
        self,
        state_dir: Path | None,
        retention: Retention,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.status = HistoryStatus()
        self.listeners: list[Callable[[list[Event]], object]] = []
        self._path = state_dir and state_dir / FILE_NAME
        self._retention, self._clock = retention, clock
        self._standing: str | None = None  # why the store is in memory after all
        self._set_aside: str | None = None
        self._swept = 0.0
        self._lock: int | None = None
        self._work: queue.SimpleQueue[tuple[Callable[[Store], Any], Future[Any]] | None]
        self._work = queue.SimpleQueue()
        self.worker = Worker("history")
        self._thread = self.worker.start_thread(self._run)

    def submit(self, question: Callable[[Store], T]) -> Future[T]:
        answer: Future[T] = Future()
        self._work.put((question, answer))
        return answer

    def record(self, node: Node) -> None:
        # Where pods are unseen, none can be said to have ended. If the disk stalls, looks are
        # skipped: the next one is compared with the last that was stored.
        if node.pods_visible and self._work.qsize() < _MAX_BACKLOG:
            self.submit(lambda store: self._record(store, node))

    def close(self) -> None:
        self._work.put(None)
        self._thread.join(5)

    def _run(self) -> None:
        store = self._open()
        while job := self._work.get():
            question, answer = job
            if not answer.set_running_or_notify_cancel():
                continue
            try:
                answer.set_result(question(store))
            except Exception as error:
                if not isinstance(error, _FAULTS):
                    log.exception("the history failed")
                if _is_damage(error):
                    store.db.close()
                    store = self._open(error)
                else:
                    self._report(None, f"history is degraded: {error}")
                answer.set_exception(InputError(f"history is degraded: {error}"))
        store.db.close()
        if self._lock is not None:
            os.close(self._lock)

    def _record(self, store: Store, node: Node) -> None:
        now = self._clock()
        events = store.record(node, node.time or now)
        for listener in self.listeners if events else ():
            listener(events)
        is_due = now - self._swept >= _SWEEP_SECONDS
        if is_due:
            sweep(store, self._retention, now)
            self._swept = now
        cap = self._retention.max_bytes
        enforce_cap(store, cap if self._path else min(cap, MAX_MEMORY_BYTES))
        if events or is_due or self.status.degraded != self._standing:
            self._report(store, self._standing)

    def _open(self, damage: Exception | None = None) -> Store:
        try:
            store = self._open_file(self._path, damage) if self._path else Store(None)
        except _FAULTS as error:
            cause = error.strerror if isinstance(error, OSError) else error
            self._standing = f"history is degraded, and kept in memory only: {self._path}: {cause}"
            self._path, store = None, Store(None)
        self._report(store, self._standing)
        return store

    def _open_file(self, path: Path, damage: Exception | None) -> Store:
        if self._lock is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path.parent, os.O_RDONLY)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError("another agent is using it") from error
        if damage is None:
            try:
                return Store(path)
            except _FAULTS as error:
                if not _is_damage(error):
                    raise
                damage = error
        aside = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
        for ending in ("-journal", ""):
            if os.path.exists(f"{path}{ending}"):
                os.rename(f"{path}{ending}", f"{aside}{ending}")
        self._set_aside = f"history is degraded: a damaged store ({damage}) is kept as {aside}"
        return Store(path)

    def _report(self, store: Store | None, degraded: str | None) -> None:
        before = self.status
        self.status = HistoryStatus(
            degraded,
            self._set_aside,
            store.size() if store else before.size_bytes,
            (store.fact("dropped_unsent") or 0) if store else before.dropped_unsent,
            tuple(store.tallies(MAX_METRIC_GROUPS)) if store else before.tallies,
        )
        for warning in self.status.warnings:
            if warning not in before.warnings:
                log.warning(warning)


def _is_damage(error: Exception) -> bool:
    """A full, locked or read-only store is whole, and must not be replaced."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_corrupt = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return is_corrupt or isinstance(error, (DamagedStore, InputError))
