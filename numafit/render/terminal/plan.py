"""A plan on a terminal."""

from rich.text import Text

from numafit.kube.quantity import counted
from numafit.machine.score import Score
from numafit.phrases import printable
from numafit.render.terminal.output import UNKNOWN, say, say_table, verdict
from numafit.scheduling.plans.plan import Emptied, Move, Plan, Totals

_MOST_LEFT = 20


def say_plan(plan: Plan) -> None:
    say(f"{plan.kind}: {counted(len(plan.moves), 'move')}", style="bold")
    if plan.moves:
        say_table(("POD", "FROM", "TO (PREDICTED)"), map(_move_row, plan.moves))
    if plan.kind == "compact" and plan.emptied:
        say()
        headings = "NODE TO SWITCH OFF", ">CPUS", ">WORK LOST", ">DRAIN", ">IDLE WHILE DRAINING"
        say_table(headings, map(_emptied_row, plan.emptied))
        legend = "Evicting now loses WORK LOST CPU-hours. Waiting DRAIN hours idles the others."
        say(legend, style="dim")
    if plan.left:
        say()
        rows = [(left.name, left.reason) for left in plan.left[:_MOST_LEFT]]
        say_table(("LEFT ALONE", "WHY"), rows)
        if plan.left[_MOST_LEFT:]:
            say(f"and {len(plan.left) - _MOST_LEFT} more; --json lists all", style="dim")
    if plan.reopened:
        names = ", ".join(plan.reopened)
        say("", f"Cannot be emptied now, so a cordon of numafit's is undone: {names}")
    say()
    say_table(
        ("", ">NODES IN USE", ">PINNED PODS", ">SPLIT PODS", ">OVERLOADED NODES"),
        [_totals_row("before", plan.before), _totals_row("after", plan.after)],
    )


def _move_row(move: Move) -> tuple[str, Text, Text]:
    target = _place(move.target, move.after)
    for cpus in move.spacers:
        target.append(f", spacer of {cpus}")
    return move.pod, _place(move.source, move.before), target


def _emptied_row(emptied: Emptied) -> list[str]:
    costs = emptied.work_lost_cpu_hours, emptied.drain_hours, emptied.drain_idle_cpu_hours
    return [emptied.node, _figure(emptied.cpus), *map(_figure, costs)]


def _totals_row(when: str, totals: Totals) -> list[str]:
    figures = totals.nodes_in_use, totals.pinned_pods, totals.split_pods, totals.overloaded_nodes
    return [when, *map(_figure, figures)]


def _place(node: str, placement: Score | None) -> Text:
    if placement is None:
        return Text(printable(node))
    return Text.assemble(printable(f"{node} {placement.cpus} "), verdict(placement))


def _figure(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:g}"
