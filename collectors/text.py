"""Files as people save them: any BOM, UTF-16, any line ending."""

import codecs
import sys
from pathlib import Path

from numafit.errors import InputError
from numafit.kube.quantity import format_bytes

MAX_FILE_BYTES = 64 << 20

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (b"<\0", "utf-16-le"),  # XML may declare UTF-16 and go without a mark
    (b"\0<", "utf-16-be"),
)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    data = _first_bytes(path, limit + 1)
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {format_bytes(limit)}B")
    return data


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """The text of a file that must not be empty, with `\\n` line endings."""
    return decode_text(read_bytes(path, limit), str(path))


def read_stdin() -> str:
    return decode_text(sys.stdin.buffer.read(MAX_FILE_BYTES), "stdin")


def read_head(path: Path) -> str:
    """Enough of any file to tell what it holds."""
    return _decoded(_first_bytes(path, 1 << 16))


def decode_text(data: bytes, origin: str) -> str:
    text = _decoded(data)
    if "\0" in text:
        raise InputError(f"{origin}: not a text file")
    if not text.strip():
        raise InputError(f"{origin}: the file is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decoded(data: bytes) -> str:
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8-sig")
    # A byte in another encoding can only be in a comment or a name: our syntax is all ASCII.
    return data.decode(encoding, errors="replace")


def _first_bytes(path: Path, count: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
