"""A plan on a terminal."""

from rich.text import Text

from numafit.kube.quantity import counted
from numafit.machine.score import Score
from numafit.phrases import printable
from numafit.render.terminal.output import UNKNOWN, say, say_table, verdict
from numafit.scheduling.plans.plan import Plan

_MOST_LEFT = 20


def say_plan(plan: Plan) -> None:
    say(f"{plan.kind}: {counted(len(plan.moves), 'move')}", style="bold")
    if plan.moves:
        rows = [(m.pod, _place(m.source, m.before), _place(m.target, m.after)) for m in plan.moves]
        say_table(("POD", "FROM", "TO (PREDICTED)"), rows)
    if plan.kind == "compact" and plan.emptied:
        say()
        say_table(
            ("NODE TO SWITCH OFF", ">CPUS", ">WORK LOST", ">DRAIN", ">IDLE WHILE DRAINING"),
            (
                (
                    e.node,
                    *map(
                        _figure,
                        (e.cpus, e.work_lost_cpu_hours, e.drain_hours, e.drain_idle_cpu_hours),
                    ),
                )
                for e in plan.emptied
            ),
        )
        say(
            "Evicting now loses WORK LOST CPU-hours. Waiting DRAIN hours idles the others.",
            style="dim",
        )
    if plan.left:
        say()
        say_table(
            ("LEFT ALONE", "WHY"), ((left.name, left.reason) for left in plan.left[:_MOST_LEFT])
        )
        if plan.left[_MOST_LEFT:]:
            say(f"and {len(plan.left) - _MOST_LEFT} more; --json lists all", style="dim")
    say()
    say_table(
        ("", ">NODES IN USE", ">PINNED PODS", ">SPLIT PODS", ">OVERLOADED NODES"),
        (
            (when, *map(_figure, (t.nodes_in_use, t.pinned_pods, t.split_pods, t.overloaded_nodes)))
            for when, t in (("before", plan.before), ("after", plan.after))
        ),
    )


def _place(node: str, placement: Score | None) -> Text:
    if placement is None:
        return Text(printable(node))
    return Text.assemble(printable(f"{node} {placement.cpus} "), verdict(placement))


def _figure(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:g}"
