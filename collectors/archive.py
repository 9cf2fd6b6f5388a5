"""Unpacking a tar archive of a host root, so that nothing in it reaches outside."""

import lzma
import os
import posixpath
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from numafit.collectors.host import Host
from numafit.errors import InputError
from numafit.kube.quantity import format_bytes

MAX_ENTRIES = 500_000
MAX_UNPACKED_BYTES = 512 << 20
MAX_DEPTH = 64

_CPU_FOLDER = "sys/devices/system/cpu"
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")


def is_archive(head: bytes) -> bool:
    """Judge by a file's first 512 bytes, whatever it is called."""
    return head.startswith(_COMPRESSED) or head[257:262] == b"ustar"


@contextmanager
def unpacked(path: Path) -> Iterator[Host]:
    with tempfile.TemporaryDirectory(prefix="numafit-") as folder:
        try:
            with tarfile.open(path, tarinfo=_BoundedHeader) as archive:
                top, captured_at = _unpack(archive, folder)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError) as error:
            raise InputError(f"{path}: not a tar archive, or a cut or damaged one") from error
        except (OSError, OverflowError, RecursionError) as error:
            cause = getattr(error, "strerror", None) or "it is cut or damaged"
            raise InputError(f"{path}: cannot be unpacked: {cause}") from error
        yield Host(folder + top, captured_at)


class _BoundedHeader(tarfile.TarInfo):
    """Sees the size of extended headers too, which tarfile would read whole."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_BoundedHeader":
        header = super().frombuf(buf, encoding, errors)
        _check_size(header.size)
        return header


def _check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"unpacks to more than the limit of {format_bytes(MAX_UNPACKED_BYTES)}B")


def _unpack(archive: tarfile.TarFile, folder: str) -> tuple[str, float]:
    """Return the host root's place in the folder, and the time of the newest entry."""
    links, tops, made = [], set(), set()
    size, newest = 0, 0.0
    for count, member in enumerate(archive, 1):
        size, newest = size + member.size, max(newest, member.mtime)
        _check_size(size)
        if count > MAX_ENTRIES:
            raise InputError(f"holds more than the limit of {MAX_ENTRIES:,} entries")
        name = _inside(member.name)
        top, found, _ = name.partition(f"/{_CPU_FOLDER}/")
        if found:
            tops.add(top)
        parent = name if member.isdir() else posixpath.dirname(name)
        if parent not in made:
            os.makedirs(folder + parent, exist_ok=True)
            made.add(parent)
        if member.issym():
            links.append((name, member))
        elif member.islnk():
            with suppress(FileNotFoundError, FileExistsError):
                os.link(folder + _inside(member.linkname), folder + name)
        elif member.isfile() and (content := archive.extractfile(member)):
            Path(folder + name).write_bytes(content.read())
    _check_ending(archive)
    if not tops:
        raise InputError(f"holds no {_CPU_FOLDER}, so it is not a host root")
    top = min(tops, key=len)
    # Links come last, so that nothing is ever written through one.
    for name, member in links:
        if name.startswith(f"{top}/"):
            with suppress(FileExistsError):
                os.symlink(_confined(name.removeprefix(top), member.linkname), folder + name)
                os.utime(folder + name, (member.mtime, member.mtime), follow_symlinks=False)
    return top, newest


def _check_ending(archive: tarfile.TarFile) -> None:
    """tarfile takes a cut between two entries for the end, and never reaches the checksum."""
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError
    archive.fileobj.read(1 << 20)


def _inside(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise InputError(f"the entry {name[:80]!r} points outside the archive")
    if len(parts) > MAX_DEPTH:
        raise InputError(f"nests deeper than the limit of {MAX_DEPTH} folders")
    return "/" + "/".join(parts)


def _confined(link: str, target: str) -> str:
    """The same target with every `..` in front, and no more of them than the link is deep."""
    parent = posixpath.dirname(link)
    return posixpath.relpath(posixpath.normpath(posixpath.join(parent, target)), parent)
