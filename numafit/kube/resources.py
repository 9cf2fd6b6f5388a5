"""Amounts of CPU, memory, huge pages and devices: what is requested, allocatable or left."""

from collections.abc import Iterable

from msgspec import Struct

Amounts = tuple[tuple[str, int], ...]  # by resource name, sorted


class Resources(Struct, frozen=True, gc=False, omit_defaults=True):
    cpus: int = 0  # in thousandths, as in `500m`
    memory: int = 0  # bytes
    devices: Amounts = ()  # counts of extended resources, such as nvidia.com/gpu
    hugepages: Amounts = ()  # bytes of hugepages-2Mi and so on

    def __add__(self, other: "Resources") -> "Resources":
        return self._combined(other, 1)

    def __sub__(self, other: "Resources") -> "Resources":
        return self._combined(other, -1)

    def fits_in(self, available: "Resources") -> bool:
        if self.cpus > available.cpus or self.memory > available.memory:
            return False
        if not (self.devices or self.hugepages):
            return True
        left = dict(available.devices + available.hugepages)
        return all(amount <= left.get(name, 0) for name, amount in self.devices + self.hugepages)

    def _combined(self, other: "Resources", sign: int) -> "Resources":
        return Resources(
            self.cpus + sign * other.cpus,
            self.memory + sign * other.memory,
            _summed(self.devices, other.devices, sign),
            _summed(self.hugepages, other.hugepages, sign),
        )


def total(amounts: Iterable[Resources]) -> Resources:
    return sum(amounts, Resources())


def _summed(first: Amounts, second: Amounts, sign: int) -> Amounts:
    if not second:
        return first
    amounts = dict(first)
    for name, amount in second:
        amounts[name] = amounts.get(name, 0) + sign * amount
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount))
