"""JSON for our values: CPU sets travel as Linux lists."""

from functools import cache
from typing import Any, TypeVar

import msgspec

from numafit.errors import InputError
from numafit.machine.cpuset import CpuSet

T = TypeVar("T")


def _encode_cpus(value: object) -> str:
    if isinstance(value, CpuSet):
        return str(value)
    raise NotImplementedError(f"no JSON form for {type(value).__name__}")


def _decode_cpus(kind: type, value: object) -> CpuSet:
    if kind is CpuSet and isinstance(value, str):
        return CpuSet.parse(value)
    raise TypeError(f"expected a CPU list, got {type(value).__name__}")


_ENCODER = msgspec.json.Encoder(enc_hook=_encode_cpus)


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_decode_cpus)


def encode(value: object) -> bytes:
    return _ENCODER.encode(value)


def decode(data: bytes | str, kind: type[T]) -> T:
    """Read JSON as `kind`; the `InputError` says where it does not fit."""
    try:
        value: T = _decoder(kind).decode(data)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(str(error)) from error
    return value


def convert(document: object, kind: type[T]) -> T:
    """As `decode`, for JSON or YAML that is already parsed."""
    try:
        return msgspec.convert(document, kind, dec_hook=_decode_cpus, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error
