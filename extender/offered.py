"""The names of the nodes that the scheduler offers.

With 5,000 of them, making a string and a hash for each costs more than choosing. A choice asks
after a few dozen, so a long list is searched as it came, and decoded only if that goes on.
"""

from collections.abc import Collection, Iterator

from views.json import decode

_SHORT_BYTES = 4096
_MOST_SEARCHES = 100


class Offered(Collection[str]):
    def __init__(self, array: bytes) -> None:
        self._array, self._count, self._searches = array, array.count(b",") + 1, 0
        self._names: dict[str, None] | None = None
        is_plain = array.count(b'"') == 2 * self._count and array.rfind(b"[") == 0
        if len(array) < _SHORT_BYTES or not is_plain or b"\\" in array:
            self._decoded()

    def __contains__(self, name: object) -> bool:
        self._searches += 1
        if self._names is None and self._searches <= _MOST_SEARCHES:
            return f'"{name}"'.encode() in self._array
        return name in self._decoded()

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded())

    def __len__(self) -> int:
        return self._count if self._names is None else len(self._names)

    def _decoded(self) -> dict[str, None]:
        if self._names is None:
            self._names = dict.fromkeys(decode(self._array, list[str]))
        return self._names
