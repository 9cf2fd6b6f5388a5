"""Kubernetes quantities (`2`, `1500m`, `1.5Gi`, `12e6`) and durations (`90s`, `1h30m`)."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from numafit.errors import InputError

_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}))"
    r"(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_SPAN = r"([0-9]{1,12}(?:\.[0-9]{1,9})?)(ms|[smhd])"
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


def parse_millis(quantity: object) -> int:
    """Thousandths, rounded up as Kubernetes does: the unit of CPU."""
    return math.ceil(_parse(str(quantity)) * 1000)


def parse_count(quantity: object) -> int:
    """Whole units, rounded up: bytes or devices."""
    return math.ceil(_parse(str(quantity)))


@lru_cache(maxsize=1024)
def _parse(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        raise InputError(f"{text[:60]!r} is not a quantity such as 2, 500m or 4Gi")
    number, exponent, suffix = match.groups()
    value = Fraction(number)
    if value < 0:
        raise InputError(f"the quantity {text} is negative")
    if suffix in _BINARY:
        return value * (1 << _BINARY[suffix])
    return value * Fraction(10) ** (_DECIMAL[suffix] if suffix else int(exponent or 0))


def format_bytes(count: float) -> str:
    """Three or four characters and a binary suffix, for people: `1.5Gi`, `256Mi`."""
    for suffix, bits in reversed(_BINARY.items()):
        if (scaled := count / (1 << bits)) >= 1:
            return f"{scaled:.{1 if scaled < 10 else 0}f}".removesuffix(".0") + suffix
    return f"{count:.0f}"


def parse_duration(text: str) -> float:
    """Seconds, from Go's spelling with days added."""
    text = text.strip()
    if text != "0" and not re.fullmatch(f"(?:{_SPAN})+", text):
        raise InputError(f"{text[:60]!r} is not a duration such as 90s, 10m or 1h30m")
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_SPAN, text))


def format_duration(seconds: float) -> str:
    """The largest unit that leaves at least two of it: `45s`, `90m`, `3.5h`."""
    unit = next((unit for unit in "dhm" if seconds >= 2 * _SECONDS[unit]), "s")
    scaled = seconds / _SECONDS[unit]
    return f"{scaled:.{1 if scaled < 10 else 0}f}".removesuffix(".0") + unit


def is_or_are(count: float) -> str:
    return "is" if count == 1 else "are"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
