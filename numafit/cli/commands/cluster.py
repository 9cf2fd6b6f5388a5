from typing import Annotated

import typer
from rich.text import Text

from numafit.cli.connect import Connection
from numafit.cli.output import Output
from numafit.kube.quantity import counted, format_duration
from numafit.render.history import Variability
from numafit.render.terminal.output import UNKNOWN, say, say_table, warn
from numafit.render.terminal.variability import say_groups
from numafit.scheduling.report import ClusterReport, NodeReport


def command(
    connection: Connection,
    output: Output,
    variability: Annotated[
        bool, typer.Option("--variability", help="Show each workload's variability instead.")
    ] = False,
) -> None:
    """List the nodes, with their free CPUs and the largest aligned pod that fits."""
    if variability:
        merged = connection.run(lambda status, _: status.get("/v1/variability", Variability))
        output.print(merged) if output.is_data else say_groups(merged.groups)
        warn([*merged.warnings, *([] if merged.groups else ["no agent has recorded a placement"])])
        return
    route = "/v1/cluster" if output.is_data else "/v1/cluster?brief=true"
    report = connection.run(lambda status, _: status.get(route, ClusterReport))
    if output.is_data:
        output.print(report)
        return
    headings = ("NODE", ">PINNED", ">SPLIT", ">FREE", ">L3 FRAG", ">NUMA FRAG", ">LARGEST", ">AGE")
    say_table(headings, map(_row, report.nodes))
    say("LARGEST is the largest next pod, in CPUs, that kubelet would align.", style="dim")
    exact, checked = report.predictions.get("exact", 0), sum(report.predictions.values())
    accuracy = (
        f"{exact} of {counted(checked, 'prediction')} exact"
        if checked
        else "no prediction checked yet"
    )
    say(f"{accuracy}; {report.reservations} reserved; {report.waiting} waiting")
    warn(
        [
            *report.warnings,
            *(f"{n.name}: {n.why_unpredictable}" for n in report.nodes if n.why_unpredictable),
        ]
    )


def _row(node: NodeReport) -> list[str | Text]:
    free = node.free
    levels = (free.l3, free.numa) if free else (None, None)
    figures = [
        *(node.pinned_pods, node.split_pods, len(free.cpus) if free else None),
        *(f"{level.fragmentation:.2f}" if level else None for level in levels),
        node.largest_aligned,
        None if node.age_seconds is None else format_duration(node.age_seconds),
    ]
    return [node.name, *(UNKNOWN if figure is None else str(figure) for figure in figures)]
