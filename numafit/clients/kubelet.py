"""Asking a node's own kubelet for the settings that it runs with."""

import asyncio
import ipaddress
import ssl

from numafit.clients import http

PORT = 10250
_SECONDS = 3  # a scan waits for this, and kubelet may first ask the API server about the token


def fetch_configz(address: str, token: str) -> bytes:
    """`address` is the node's IP address or name, with or without a port, or a URL."""
    # Most kubelets sign their own certificates, so there is nothing to check one against.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    headers = [("Authorization", f"Bearer {token}")]
    return asyncio.run(http.get(configz_url(address), headers=headers, tls=tls, seconds=_SECONDS))


def configz_url(address: str) -> str:
    if "://" in address:
        return f"{address.rstrip('/').removesuffix('/configz')}/configz"
    try:
        host = f"[{ipaddress.IPv6Address(address)}]:{PORT}"
    except ValueError:
        host = address if ":" in address else f"{address}:{PORT}"
    return f"https://{host}/configz"
