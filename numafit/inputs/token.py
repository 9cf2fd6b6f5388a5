"""The token that agents and the status port ask for."""

from pathlib import Path

from numafit.collectors.text import read_text
from numafit.errors import InputError


def read_token(path: Path) -> str:
    token = read_text(path, 1 << 16).strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{path}: a token is one line of ASCII")
    return token
