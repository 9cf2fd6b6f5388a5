"""The documents of `/v1/placements` and `/v1/variability`."""

from msgspec import Struct

from numafit.observe.history import Placement
from numafit.observe.variability import Group

PAGE_SIZE = 1000


class Page(Struct, frozen=True, kw_only=True):
    next: int | None = None  # the `after` of the next page; None on the last
    warnings: tuple[str, ...] = ()  # why this may not be the whole story
    warning_codes: tuple[str, ...] = ()


class Placements(Page, frozen=True):
    placements: tuple[Placement, ...]


class Variability(Page, frozen=True):
    groups: tuple[Group, ...]
