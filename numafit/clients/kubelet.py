"""Asking a node's own kubelet for the settings that it runs with."""

import ssl
from functools import cached_property

from numafit.clients.endpoint import Credentials, fetch, is_url

PORT = 10250


class _Bearer(Credentials):
    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    @cached_property
    def tls(self) -> ssl.SSLContext:
        # Most kubelets sign their own certificates, so there is nothing to check one against.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


def fetch_configz(address: str, token: str) -> bytes:
    host = f"[{address}]" if ":" in address else address
    url = address if is_url(address) else f"https://{host}:{PORT}"
    return fetch(f"{url.rstrip('/').removesuffix('/configz')}/configz", _Bearer(token))
