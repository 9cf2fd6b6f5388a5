"""What a scan needs from /proc/PID (proc(5)). None of it is there without the host's PIDs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from numafit.collectors.host import Host
from numafit.observe.node import ProcessIo

TICKS_PER_SECOND = 100  # USER_HZ, on every architecture that Kubernetes supports
MAX_OPEN_FILES = 20_000  # a container's; beyond this, following each would slow the scan

_IO = re.compile(r"rchar: ([0-9]+)\nwchar: ([0-9]+)\nsyscr: ([0-9]+)\nsyscw: ([0-9]+)")
_ESCAPE = re.compile(r"\\([0-7]{3})")


@dataclass(frozen=True, slots=True)
class OpenFiles:
    by_mount: dict[str, int]
    devices: frozenset[str]  # the paths open in /dev, and major:minor of the mounts in use


class Proc:
    def __init__(self, host: Host) -> None:
        self._host = host

    def name(self, pid: int) -> str | None:
        name = self._host.read(f"/proc/{pid}/comm")
        return name and name.strip()

    def started(self, pid: int) -> float | None:
        # The name, in brackets, may hold spaces and brackets of its own.
        fields = (self._host.read(f"/proc/{pid}/stat") or "").rpartition(")")[2].split(None, 20)
        if len(fields) < 20 or not fields[19].isdecimal() or self._boot_time is None:
            return None
        return self._boot_time + int(fields[19]) / TICKS_PER_SECOND

    def io(self, pids: Sequence[int]) -> tuple[ProcessIo | None, frozenset[str]]:
        """The processes' I/O, and the devices behind their open files. Needs SYS_PTRACE."""
        found = (_IO.match(self._host.read(f"/proc/{pid}/io") or "") for pid in pids)
        counters = [map(int, match.groups()) for match in found if match]
        if not counters:
            return None, frozenset()
        read, written, reads, writes = map(sum, zip(*counters, strict=True))
        files = self._open_files(pids)
        io = ProcessIo(read, written, reads, writes, files.by_mount if files else None)
        return io, files.devices if files else frozenset()

    def _open_files(self, pids: Sequence[int]) -> OpenFiles | None:
        folders = [f"/proc/{pid}/fd" for pid in pids]
        links = [f"{folder}/{name}" for folder in folders for name in self._host.names(folder)]
        tables = (self._host.read(f"/proc/{pid}/mountinfo") for pid in pids)
        mounts = _mounts(next(filter(None, tables), ""))
        if not mounts or len(links) > MAX_OPEN_FILES:
            return None
        counts: Counter[str] = Counter()
        devices = set()
        for path in filter(None, map(self._host.link, links)):
            if path.startswith("/dev/") and not path.startswith("/dev/shm/"):
                devices.add(path)
            elif not path.startswith("/proc/"):  # sockets and pipes resolve to the fd folder
                while path not in mounts and path != "/":
                    path = path.rpartition("/")[0] or "/"
                counts[path] += 1
                devices.add(mounts.get(path, ""))
        return OpenFiles(dict(sorted(counts.items())), frozenset(devices))

    @cached_property
    def _boot_time(self) -> int | None:
        match = re.search(r"^btime ([0-9]+)", self._host.read("/proc/stat") or "", re.MULTILINE)
        return int(match[1]) if match else None


def _mounts(mountinfo: str) -> dict[str, str]:
    """major:minor by mount point."""
    rows = (line.split(" ", 5) for line in mountinfo.splitlines())
    return {_unescaped(row[4]): row[2] for row in rows if len(row) == 6}


@lru_cache(maxsize=256)
def _unescaped(path: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 8)), path)
