"""Files as people save them: any BOM, UTF-16, any line ending."""

import codecs
from pathlib import Path

from placement.errors import InputError
from placement.quantity import format_bytes

MAX_FILE_BYTES = 64 << 20

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {format_bytes(limit)}B")
    return data


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """The text of a file that must not be empty, with `\\n` line endings."""
    return decode_text(read_bytes(path, limit), str(path))


def decode_text(data: bytes, origin: str) -> str:
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8-sig":
            raise InputError(f"{origin}: its {encoding.upper()} text is cut or damaged") from error
        text = data.decode("cp1252", errors="replace")  # a Windows editor; only comments differ
    if "\0" in text:
        raise InputError(f"{origin}: not a text file")
    if not text.strip():
        raise InputError(f"{origin}: the file is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for bom, encoding in _BOMS:
        if data.startswith(bom):
            return encoding
    # Without a BOM, UTF-16 shows in the zero half of its first ASCII characters.
    if data[1:4:2] == b"\0\0" and all(data[0:4:2]):
        return "utf-16-le"
    if data[0:4:2] == b"\0\0" and all(data[1:4:2]):
        return "utf-16-be"
    return "utf-8-sig"
