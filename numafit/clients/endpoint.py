"""Asking an agent or a status port, from a command."""

import http.client
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from numafit.errors import InputError
from numafit.render.history import Page
from numafit.render.json import decode

P = TypeVar("P", bound=Page)

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 256 << 20


@dataclass(frozen=True)
class Credentials:
    token: str | None = None
    ca_file: Path | None = None

    @property
    def headers(self) -> dict[str, str]:
        # Not Authorization, which the API server's proxy would take for itself.
        return {"X-Numafit-Token": self.token} if self.token else {}

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """Agents are reached by pod IP, which no certificate names: a private CA vouches alone."""
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            cause = "not a PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"{self.ca_file}: {cause}") from error
        context.check_hostname = self.ca_file is None
        return context


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def route_url(url: str, route: str) -> str:
    """People paste the address of a route as often as that of the server."""
    return re.sub(r"(/v1/[a-z]+|/metrics)?/*$", "", url) + route


def fetch(url: str, credentials: Credentials) -> bytes:
    handlers = urllib.request.HTTPSHandler(context=credentials.tls), _NoRedirects()
    try:
        request = urllib.request.Request(url, headers=credentials.headers)
        with urllib.request.build_opener(*handlers).open(request, timeout=TIMEOUT_SECONDS) as reply:
            body: bytes = reply.read(MAX_REPLY_BYTES + 1)
    except urllib.error.HTTPError as error:
        raise InputError(f"{url}: {refusal(error.code, error.read(1000))}") from error
    except (OSError, http.client.HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise InputError(f"{url}: {getattr(cause, 'strerror', None) or cause}") from error
    if len(body) > MAX_REPLY_BYTES:
        raise InputError(f"{url}: the reply is larger than the limit of 256MiB")
    return body


def refusal(status: int, body: bytes) -> str:
    if status == 401:
        return "it wants a token: give the right one with --token-file"
    try:
        return f"it answered {status}: {decode(body, dict[str, str])['error'][:200]}"
    except (InputError, KeyError):
        return f"it answered {status}"


def pages(url: str, kind: type[P], credentials: Credentials) -> Iterator[P]:
    after = 0
    while True:
        body = fetch(f"{url}?after={after}", credentials)
        try:
            yield (page := decode(body, kind))
        except InputError as error:
            raise InputError(f"{url}: not an agent's reply: {error}") from error
        if page.next is None or page.next <= after:
            return
        after = page.next


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The token would follow one to wherever it led."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None
