"""Any SOURCE, as a `Node`."""

from pathlib import Path

from numafit.clients.endpoint import Credentials, fetch, is_url, route_url
from numafit.collectors.hwloc import parse_hwloc
from numafit.collectors.kubelet import KubeletHints
from numafit.collectors.scan import Scanner, ScanSettings
from numafit.collectors.text import read_text
from numafit.errors import InputError
from numafit.inputs.hosts import holds_archive, naming, open_host
from numafit.inputs.token import read_token
from numafit.observe.assess import assess
from numafit.observe.node import Node
from numafit.render.node import parse_node


def load_credentials(token_file: Path | None, ca_file: Path | None) -> Credentials:
    return Credentials(read_token(token_file) if token_file else None, ca_file)


def load_node(
    source: str, credentials: Credentials = Credentials(), kubelet: KubeletHints = KubeletHints()
) -> Node:
    if is_url(source):
        return _parsed(fetch(route_url(source, "/v1/node"), credentials), source)
    if not source:
        raise InputError("SOURCE is empty")
    path = Path(source)
    if holds_archive(path) or path.is_dir():
        with open_host(path) as host, naming(path):
            return Scanner(host, ScanSettings(kubelet)).scan()
    text = read_text(path)
    if text.lstrip().startswith("{"):
        return _parsed(text, source)
    hwloc = parse_hwloc(text, source)
    return assess(Node(name=hwloc.host_name, topology=hwloc.topology, warnings=hwloc.warnings))


def _parsed(document: bytes | str, origin: str) -> Node:
    try:
        return parse_node(document)
    except InputError as error:
        raise InputError(f"{origin}: not a node as numafit describes one: {error}") from error
