"""The Kubernetes API, over lightkube's authenticated connection.

Replies are decoded straight into the caller's type, so that a listing of 50,000 pods costs only
the fields that are wanted.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import httpx2 as httpx
from lightkube import ConfigError
from lightkube.config.client_adapter import AsyncClient, ConnectionParams
from msgspec import Struct, field

from numafit.clients.kubeconfig import load_kubeconfig
from numafit.errors import ApiError as ApiError
from numafit.errors import InputError
from numafit.render.json import decode, encode

T = TypeVar("T")

TIMEOUT_SECONDS = 30
PAGE_SIZE = 500


class _ListMeta(Struct, rename="camel"):
    resource_version: str = ""
    next: str = field(default="", name="continue")


class Page(Struct, Generic[T]):
    metadata: _ListMeta = field(default_factory=_ListMeta)
    items: list[T] | None = None


class Status(Struct):
    code: int = 500
    message: str = ""


class Kubernetes:
    """An async context manager. Paths are the API's own, such as `/api/v1/nodes`."""

    def __init__(self, kubeconfig: Path | None = None, context: str | None = None) -> None:
        config = load_kubeconfig(kubeconfig, context)
        self.server, self.namespace = config.cluster.server, config.namespace
        try:
            self._http = AsyncClient(config, ConnectionParams(httpx.Timeout(TIMEOUT_SECONDS)))
        except (ConfigError, OSError, ValueError, httpx.InvalidURL) as error:
            raise InputError(f"the kubeconfig for {self.server} is unusable: {error}") from error

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """Send `body` as JSON. A PATCH is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with self._translating_errors():
            reply = await self._http.request(
                method,
                path,
                params=query,
                content=None if body is None else encode(body),
                headers={"Content-Type": kind, **(headers or {})},
            )
        _check(reply)
        return reply.content

    async def get(self, path: str, kind: type[T]) -> T:
        return decode(await self.request("GET", path), kind)

    async def pages(self, path: str, kind: type[T], **query: str) -> AsyncIterator[Page[T]]:
        query["limit"] = str(PAGE_SIZE)
        shape: Any = Page[kind]  # type: ignore[valid-type]
        while True:
            page = decode(await self.request("GET", path, query=query), shape)
            yield page
            if not page.metadata.next:
                return
            query["continue"] = page.metadata.next

    async def list(self, path: str, kind: type[T], **query: str) -> list[T]:
        return [item async for page in self.pages(path, kind, **query) for item in page.items or ()]

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], silence: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The chunks of a long reply, which fails after `silence` seconds without one."""
        timeout = httpx.Timeout(TIMEOUT_SECONDS, read=silence)
        with self._translating_errors():
            async with self._http.stream("GET", path, params=query, timeout=timeout) as reply:
                if not reply.is_success:
                    await reply.aread()
                    _check(reply)
                yield reply.aiter_bytes()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, ConfigError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise ApiError(f"cannot reach the API server at {self.server}: {cause}") from error


def _check(reply: httpx.Response) -> None:
    if reply.is_success:
        return
    try:
        message = decode(reply.content, Status).message
    except InputError:
        message = ""
    cause = message or reply.text.strip()[:200]
    status = reply.status_code
    raise ApiError(f"the API server answered {status}: {cause}", status, reply.content)
