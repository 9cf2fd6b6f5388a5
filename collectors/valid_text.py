"""Names on a host are bytes. Those that are not UTF-8 must still go into JSON, SQL and metrics."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from numafit.errors import Notice
from numafit.observe.node import Node

_TRIAL = msgspec.json.Encoder(enc_hook=lambda value: isinstance(value, str) and str(value))


def with_valid_text(node: Node) -> Node:
    """The byte 0xff becomes the four characters `\\xff`."""
    try:
        _TRIAL.encode(node)  # much quicker than looking at each string
    except UnicodeEncodeError:
        node = _escaped(node)
    return node


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        text = value.encode(errors="surrogateescape").decode(errors="backslashreplace")
        return Notice(value.code, text) if isinstance(value, Notice) else text
    if isinstance(value, msgspec.Struct):
        return replace(value, **_escaped(asdict(value)))
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    return tuple(map(_escaped, value)) if type(value) is tuple else value
