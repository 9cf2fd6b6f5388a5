"""The machine map as a picture."""

from collections.abc import Iterator

from numafit.machine.cpuset import CpuSet
from numafit.render.owners import (
    FREE,
    HELD,
    RESERVED,
    STATES,
    UNKNOWN,
    Map,
    Owner,
    layout,
    node_heading,
    shortened,
)
from numafit.render.svg import box, picture, text

_WIDTH, _MARGIN, _PAD = 860, 16, 8
_CELL, _STEP, _HEADING, _LINE = 28, 31, 20, 22
_FILLS = {RESERVED: "#b8bfc7", FREE: "#ffffff", HELD: "#dde1e6", UNKNOWN: "#ffffff"}
_LINES = "#c4cbd3"


def machine_svg(machine: Map) -> str:
    topology = machine.node.topology
    title = f"{machine.node.name or 'The machine'}: {len(topology.cpus)} CPUs"
    parts, top = [text(_MARGIN, 28, title, "title")], 42.0
    nodes = layout(topology)
    inner = _WIDTH - 2 * _MARGIN
    widest = max(
        sum(_size(cache, inner)[0] + _PAD for cache in caches) for caches in nodes.values()
    )
    columns = max(1, min(len(nodes), int((inner + _PAD) // max(widest + 2 * _PAD, 260))))
    width = (inner + _PAD) / columns - _PAD
    tallest = 0.0
    for index, (number, caches) in enumerate(nodes.items()):
        if index and index % columns == 0:
            top, tallest = top + tallest + _PAD, 0
        left = _MARGIN + index % columns * (width + _PAD)
        drawn, height = _numa_node(machine, number, caches, left, top, width)
        parts += drawn
        tallest = max(tallest, height)
    top += tallest + _MARGIN
    holders: list[Owner | str] = [*machine.owners, *machine.states()]
    for holder in holders:
        parts += _legend(holder, top)
        top += _LINE
    return picture(_WIDTH, top + _PAD, parts)


def _size(cores: list[CpuSet], available: float) -> tuple[float, float, int]:
    """A cache's width, its height, and its cores to a row. A core's threads are one column."""
    across = min(len(cores), int((available - 4 * _PAD) // _STEP))
    rows = -(-len(cores) // across) * max(map(len, cores))
    return max(across * _STEP + _PAD + 3, 84), rows * _STEP + _HEADING + 4, across


def _numa_node(
    machine: Map,
    number: int | None,
    caches: list[list[CpuSet]],
    left: float,
    top: float,
    width: float,
) -> tuple[list[str], float]:
    parts = [text(left + _PAD, top + 18, node_heading(number), "strong")]
    if number is not None:
        devices = shortened(machine.devices_on(number), width / 7 - 10)
        parts.append(text(left + width - _PAD, top + 18, devices, "faint end"))
    x, y, tallest = left + _PAD, top + _HEADING + _PAD, 0.0
    for cores in caches:
        wide, high, across = _size(cores, width)
        if x + wide > left + width and tallest:
            x, y, tallest = left + _PAD, y + tallest + _PAD, 0
        label = shortened(machine.cache_title(cores), wide / 6.2)
        parts += [box(x, y, wide, high, "#ffffff", _LINES), text(x + 6, y + 14, label, "faint")]
        threads = max(map(len, cores))
        for index, core in enumerate(cores):
            row, column = divmod(index, across)
            for thread, cpu in enumerate(core):
                cpu_top = y + _HEADING + (row * threads + thread) * _STEP
                parts += _cpu(machine.holder(cpu), cpu, x + 7 + column * _STEP, cpu_top)
        x, tallest = x + wide + _PAD, max(tallest, high)
    height = y + tallest + _PAD - top
    return [box(left, top, width, height, "#f3f5f7", _LINES), *parts], height


def _look(holder: Owner | str) -> tuple[str, str]:
    return (holder.mark, holder.colour) if isinstance(holder, Owner) else (holder, _FILLS[holder])


def _cpu(holder: Owner | str, cpu: int, x: float, y: float) -> Iterator[str]:
    mark, fill = _look(holder)
    yield box(x, y, _CELL, _CELL, fill, _LINES)
    yield text(x + _CELL / 2, y + 13, mark, "middle strong")
    yield text(x + _CELL / 2, y + 24, str(cpu), "middle small")


def _legend(holder: Owner | str, top: float) -> Iterator[str]:
    mark, fill = _look(holder)
    yield box(_MARGIN, top, 22, 18, fill, _LINES)
    yield text(_MARGIN + 11, top + 13, mark, "middle strong")
    if isinstance(holder, str):
        yield text(_MARGIN + 30, top + 13, STATES[holder], "faint")
        return
    placement = holder.placement
    is_split = placement.aligned is False
    yield text(_MARGIN + 30, top + 13, shortened(holder.label, 42), "strong" if is_split else "")
    yield text(_MARGIN + 350, top + 13, shortened(str(placement.cpus), 24))
    if is_split:
        levels = (("NUMA nodes", placement.numa), ("L3 caches", placement.l3))
        spans = [f"{at.spanned} {name} for {at.minimum}" for name, at in levels if at and at.excess]
        yield text(_MARGIN + 530, top + 13, f"split: {', '.join(spans)}", "strong")
    elif placement.aligned:
        yield text(_MARGIN + 530, top + 13, "aligned", "faint")
