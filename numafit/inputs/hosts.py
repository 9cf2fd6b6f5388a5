"""Opening host roots: a folder, an archive, or one of several that either holds."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from numafit.collectors.archive import Unpacker, is_archive
from numafit.collectors.host import Host
from numafit.collectors.sysfs import CPUS
from numafit.errors import InputError
from numafit.phrases import first_few

_ARCHIVE_SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|tbz2|txz)$")


def holds_hosts(path: Path) -> bool:
    """Whether `open_hosts` is the way to read it."""
    container, _ = _split(path)
    return os.path.isdir(container) or is_archive(container)


def is_host_root(folder: Path | str) -> bool:
    return os.path.isdir(f"{folder}{CPUS}")


@contextmanager
def open_host(path: Path) -> Iterator[Host]:
    with open_hosts(path, only_one=True) as hosts:
        yield next(iter(hosts.values()))


@contextmanager
def open_hosts(path: Path, only_one: bool = False) -> Iterator[dict[str, Host]]:
    """At least one host, by name. A lone host's name is empty, and `PATH/NAME` picks one."""
    container, wanted = _split(path)
    if not wanted and os.path.isdir(container / "sys"):
        yield {"": Host(container)}
        return
    with ExitStack() as cleanup:
        unpacker = Unpacker(cleanup)
        if container.is_dir():
            outer = Host(container)
        elif is_archive(container):
            outer = unpacker.unpack(container, str(container))
        else:
            raise InputError(f"{path}: neither a folder nor a tar archive")
        places = _by_name(list(_places(Path(outer.root))))
        if wanted and wanted not in places:
            raise InputError(f"{container}: holds no host named {wanted}")
        hosts: dict[str, Host] = {}
        for name in [wanted] if wanted else places:
            hosts |= _hosts_at(places[name], name, outer, unpacker)
        if not hosts and not container.is_dir():
            raise InputError(f"{path}: holds no {CPUS[1:]}, so it is not a host root")
        if only_one and len(hosts) > 1:
            names, example = first_few(list(hosts)), next(iter(hosts.values())).origin
            raise InputError(f"{path}: holds several hosts ({names}); name one, as in {example}")
        yield hosts or {"": outer}


def _split(path: Path) -> tuple[Path, str]:
    """`nodes.tar.gz/worker-1` is the host worker-1 in that archive."""
    if not os.path.exists(path):
        for parent in path.parents:
            if os.path.isfile(parent):
                return parent, str(path.relative_to(parent))
    return path, ""


def _places(top: Path) -> Iterator[Path]:
    """Host roots below a folder, and archives that may hold one, as a must-gather's do."""
    for folder, subfolders, files in os.walk(top):
        subfolders.sort()
        if is_host_root(folder):
            subfolders.clear()
            yield Path(folder)
        else:
            archives = (Path(folder, name) for name in files if _ARCHIVE_SUFFIX.search(name))
            yield from sorted(filter(os.path.isfile, archives))


def _by_name(places: list[Path]) -> dict[str, Path]:
    """Each is named by the parts of its path that are not the same in all."""
    counts = Counter(part for place in places for part in set(place.parts))
    named = {}
    for place in places:
        parts = [part for part in place.parts if counts[part] < len(places)]
        named[_ARCHIVE_SUFFIX.sub("", "/".join(parts))] = place
    if len(places) < 2 or (len(named) == len(places) and "" not in named):
        return named
    common = os.path.commonpath(places)
    return {str(place.relative_to(common)): place for place in places}


def _hosts_at(place: Path, name: str, outer: Host, unpacker: Unpacker) -> dict[str, Host]:
    """`origin` is a path that opens just that host."""
    in_folder = outer.captured_at is None
    origin = str(Path(outer.origin, place.relative_to(outer.root) if in_folder else name))
    if place.is_dir():
        return {name: Host(place, outer.captured_at, origin)}
    inner = unpacker.unpack(place, origin)
    roots = _by_name([root for root in _places(Path(inner.root)) if root.is_dir()])
    return {
        f"{name}/{inner_name}".strip("/"): Host(root, inner.captured_at, origin)
        for inner_name, root in roots.items()
    }
