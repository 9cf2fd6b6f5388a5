"""Protocol buffers by field number, which is all that kubelet's few small replies call for."""

from collections import defaultdict

from numafit.errors import InputError

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # bytes, by wire type


class Message:
    """A field that is absent reads as 0 or as empty, as in proto3."""

    def __init__(self, data: bytes) -> None:
        self.numbers: dict[int, int] = defaultdict(int)
        self.blobs: dict[int, list[bytes]] = defaultdict(list)
        position = 0
        while position < len(data):
            key, position = _varint(data, position)
            field, wire_type = divmod(key, 8)
            if wire_type == _VARINT:
                self.numbers[field], position = _varint(data, position)
                continue
            if wire_type == _LENGTH_DELIMITED:
                size, position = _varint(data, position)
            else:
                size = _FIXED_SIZES.get(wire_type, len(data))
            if position + size > len(data):
                raise InputError("not a protobuf message, or a cut one")
            self.blobs[field].append(data[position : position + size])
            position += size

    def raw(self, field: int) -> bytes:
        return b"".join(self.blobs[field][-1:])

    def text(self, field: int) -> str:
        return self.raw(field).decode(errors="replace")

    def texts(self, field: int) -> list[str]:
        return [blob.decode(errors="replace") for blob in self.blobs[field]]

    def child(self, field: int) -> "Message":
        return Message(self.raw(field))

    def children(self, field: int) -> list["Message"]:
        return [Message(blob) for blob in self.blobs[field]]


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """Its value, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise InputError("not a protobuf message, or a cut one")
