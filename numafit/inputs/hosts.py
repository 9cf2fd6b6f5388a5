"""Opening a host root, whether a folder or an archive."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numafit.collectors.archive import is_archive, unpacked
from numafit.collectors.host import Host
from numafit.collectors.sysfs import CPUS
from numafit.errors import InputError


@contextmanager
def open_host(path: Path) -> Iterator[Host]:
    if holds_archive(path):
        with unpacked(path) as host:
            yield host
    elif path.is_dir():
        yield Host(path)
    else:
        raise InputError(f"{path}: neither a folder nor a tar archive")


def holds_archive(path: Path) -> bool:
    try:
        if path.is_dir() or path.is_fifo():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return is_archive(file.read(512))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which host root a collector's error is about."""
    try:
        yield
    except InputError as error:
        about_host = str(error).startswith(CPUS.rpartition("/")[0]) and path != Path("/")
        raise InputError(f"{path}: {error}" if about_host else str(error)) from error
