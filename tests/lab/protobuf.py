"""Protobuf at the wire level, by field number, so that no generated code is needed."""

from collections import defaultdict


def _varint(value):
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def encode(*fields):
    out = bytearray()
    for number, value in fields:
        if isinstance(value, int):
            out += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            out += _varint(number << 3 | 2) + _varint(len(data)) + data
    return bytes(out)


def repeated(number, values):
    return [(number, value) for value in values]


class Message:
    """A decoded message. CRI requests hold only varint and length-delimited fields."""

    def __init__(self, data):
        self.numbers = defaultdict(int)
        self.blobs = defaultdict(list)
        self._data, self._at = data, 0
        while self._at < len(data):
            key, value = self._read_varint(), self._read_varint()
            if key & 7 == 0:
                self.numbers[key >> 3] = value
            else:
                self.blobs[key >> 3].append(data[self._at : self._at + value])
                self._at += value

    def _read_varint(self):
        value = shift = 0
        while True:
            byte = self._data[self._at]
            self._at += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    def raw(self, number):
        return b"".join(self.blobs[number][-1:])

    def text(self, number):
        return self.raw(number).decode()

    def child(self, number):
        return Message(self.raw(number))
