"""The machine map on a terminal: a box for each L3 cache, a column for each core."""

from collections.abc import Iterator

from rich.text import Text

from numafit.machine.cpuset import CpuSet
from numafit.phrases import printable
from numafit.render.owners import STATES, Map, Owner, layout, node_heading, shortened

_INDENT = 2


def mark(holder: Owner | str, width: int = 1) -> Text:
    if isinstance(holder, Owner):
        return Text(holder.mark.ljust(width), f"bold black on {holder.colour}")
    return Text(holder.ljust(width), "dim")


def machine_map(machine: Map, width: int) -> Iterator[Text]:
    cell = max((len(owner.mark) for owner in machine.owners), default=1) + 1
    nodes = layout(machine.node.topology)
    title_width = max(
        len(_title(machine, cores, width)) for caches in nodes.values() for cores in caches
    )
    for number, caches in nodes.items():
        cpus = CpuSet.union(core for cores in caches for core in cores)
        heading = Text(node_heading(number), "bold")
        devices = "" if number is None else printable(machine.devices_on(number))
        yield Text.assemble(heading, (f"  {cpus}  {devices}".rstrip(), "dim"))
        row: list[list[Text]] = []
        for cores in caches:
            drawn = _cache(machine, cores, cell, title_width, width)
            if row and _INDENT + sum(len(lines[0]) + 1 for lines in row) + len(drawn[0]) > width:
                yield from _side_by_side(row)
                row = []
            row.append(drawn)
        yield from _side_by_side(row)
    states = "   ".join(f"{state} {STATES[state]}" for state in machine.states())
    yield Text(f"{' ' * _INDENT}{states}   (a column is a core)", "dim")


def _title(machine: Map, cores: list[CpuSet], width: int) -> str:
    return shortened(machine.cache_title(cores), width // 2)


def _cache(
    machine: Map, cores: list[CpuSet], cell: int, title_width: int, width: int
) -> list[Text]:
    title = _title(machine, cores, width)
    across = max(1, min(len(cores), (width - _INDENT - 3) // cell))
    inner = max(across * cell + 1, title_width + 2)
    lines = [Text(f"┌{f' {title} ':─<{inner}}┐", "dim")]
    for start in range(0, len(cores), across):
        columns = [list(core) for core in cores[start : start + across]]
        for thread in range(max(map(len, columns))):
            line = Text(" ")
            for column in columns:
                exists = thread < len(column)
                line += mark(machine.holder(column[thread]), cell) if exists else Text(" " * cell)
            line.pad_right(inner - len(line))
            lines.append(Text.assemble(("│", "dim"), line, ("│", "dim")))
    return [*lines, Text(f"└{'─' * inner}┘", "dim")]


def _side_by_side(boxes: list[list[Text]]) -> Iterator[Text]:
    for index in range(max(map(len, boxes))):
        parts = (
            lines[index] if index < len(lines) else Text(" " * len(lines[0])) for lines in boxes
        )
        yield Text(" " * _INDENT) + Text(" ").join(parts)
