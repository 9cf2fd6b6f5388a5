"""The documents of `/v1/placements`, `/v1/events` and `/v1/variability`."""

from msgspec import Struct

from placement.history import Event, Placement
from placement.variability import Group

PAGE_SIZE = 1000


class Page(Struct, frozen=True, kw_only=True):
    next: int | None = None  # the `after` of the next page; None on the last
    warnings: tuple[str, ...] = ()  # why this may not be the whole story


class Placements(Page, frozen=True):
    placements: tuple[Placement, ...]


class Events(Page, frozen=True):
    events: tuple[Event, ...]


class Variability(Page, frozen=True):
    groups: tuple[Group, ...]
