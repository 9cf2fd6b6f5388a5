"""Names of pods and containers, from the links that kubelet keeps for log shippers.

/var/log/containers/<pod>_<namespace>_<container>-<id>.log points to
/var/log/pods/<namespace>_<pod>_<uid>/<container>/<attempt>.log. No log is ever opened.
"""

import re
from dataclasses import dataclass

from numafit.collectors.host import Host

CONTAINER_LOGS = "/var/log/containers"
POD_LOGS = "/var/log/pods"

_LINK = re.compile(r"([^_]+)_([^_]+)_(.+)-([0-9a-f]{1,64})\.log")
_TARGET = re.compile(r"/([^_/]+)_([^_/]+)_([^_/]+)/([^/]+)/[^/]+$")


@dataclass(frozen=True, slots=True)
class LogLink:
    uid: str | None  # unknown where a file stands in the link's place
    namespace: str
    pod: str
    container: str
    id: str  # cut short, or empty, where the link's name would pass 255 characters
    created: float | None


def read_log_links(host: Host, known: dict[str, LogLink]) -> dict[str, LogLink] | None:
    """By file name. A link never changes, so those that are `known` are not read again."""
    folder = host.resolve(CONTAINER_LOGS)
    listing = host.listing(folder)
    if listing is None:
        return None
    links = ((name, known.get(name) or _read_link(host, folder, name)) for name in listing.others)
    return {name: link for name, link in links if link}


def read_pod_names(host: Host) -> dict[str, tuple[str, str]]:
    """Namespace and name by UID. The folder is there before any container is."""
    parts = (name.split("_") for name in host.folders(host.resolve(POD_LOGS)))
    return {part[2]: (part[0], part[1]) for part in parts if len(part) == 3}


def _read_link(host: Host, folder: str, name: str) -> LogLink | None:
    named, target = _LINK.fullmatch(name), _TARGET.search(host.link(f"{folder}/{name}") or "")
    created = host.link_time(f"{folder}/{name}")
    if target:
        namespace, pod, uid, container = target.groups()
        return LogLink(uid, namespace, pod, container, named[4] if named else "", created)
    return named and LogLink(None, named[2], named[1], named[3], named[4], created)
