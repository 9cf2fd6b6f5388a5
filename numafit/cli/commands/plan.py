from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from msgspec.structs import asdict, replace

from numafit.cli import options
from numafit.cli.connect import Connection
from numafit.cli.output import Output
from numafit.clients.kubernetes import Kubernetes
from numafit.clients.status import StatusPort
from numafit.clients.surroundings import read_budgets, read_volumes
from numafit.collectors.text import read_text
from numafit.errors import InputError, located
from numafit.inputs.samples import Samples
from numafit.kube.quantity import parse_duration
from numafit.observe.variability import median_run_times, summarize
from numafit.phrases import printable
from numafit.render.history import Variability
from numafit.render.json import decode
from numafit.render.terminal.output import console, say, warn
from numafit.render.terminal.plan import say_plan
from numafit.scheduling.plans.empty import RunTimes, compact, recover
from numafit.scheduling.plans.movable import Rules
from numafit.scheduling.plans.plan import OVERLOAD, Plan
from numafit.scheduling.plans.rebalance import MIN_GAIN, rebalance
from numafit.scheduling.report import ClusterReport
from numafit.upkeep.apply import Applier, Stopped

_MAX_SAVED_BYTES = 512 << 20


def _only(kind: str, metavar: str, help: str, **bounds: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=f"For {kind}", **bounds)


def command(
    connection: Connection,
    output: Output,
    kind: Annotated[
        Literal["recover", "rebalance", "compact"], typer.Argument(help="What to plan.")
    ],
    node: Annotated[
        str | None, typer.Argument(metavar="[NODE]", help="The node to recover.")
    ] = None,
    saved: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="A saved /v1/cluster, not the live one."),
    ] = None,
    apply: options.Apply = False,
    include_jobs: Annotated[
        bool, typer.Option("--include-jobs", help="Move pods of Jobs too, losing their work.")
    ] = False,
    cool_down: Annotated[
        str, typer.Option(metavar="TIME", help="Leave a moved workload alone.")
    ] = "1h",
    timeout: Annotated[str, typer.Option(metavar="TIME", help="To wait for each landing.")] = "5m",
    min_gain: Annotated[
        float,
        _only("rebalance", "SHARE", "Fragmentation, or load, that a move must remove.", min=0),
    ] = MIN_GAIN,
    overload: Annotated[
        float, _only("rebalance", "SHARE", "Mean use above which a node is overloaded.", min=0)
    ] = OVERLOAD,
    max_moves: Annotated[int | None, _only("rebalance", "N", "Stop after so many.", min=1)] = None,
    keep_nodes: Annotated[int, _only("compact", "N", "Leave at least so many open.", min=1)] = 1,
    history: Annotated[
        list[str] | None,
        _only("compact", "INPUT", "Run times from this, as compare would read it."),
    ] = None,
) -> None:
    """Plan moves: recover a NODE's pods, rebalance split pods, or compact the cluster."""
    if (kind == "recover") != (node is not None):
        raise InputError(
            "plan recover needs a NODE" if node is None else f"plan {kind} takes no NODE"
        )
    if saved and apply:
        raise InputError("--apply plans from the live cluster, and cannot be used with --from")
    rules = Rules(
        include_jobs=include_jobs,
        cool_down_seconds=options.parsed("--cool-down", parse_duration, cool_down),
    )
    samples = Samples(None, connection.credentials)
    for source in history or ():
        samples.read(source)
    given_times = median_run_times(summarize(samples.all()))

    def make(report: ClusterReport, rules: Rules, run_times: RunTimes) -> Plan:
        if node is not None:
            return recover(report, rules, node, evicting=apply)
        if kind == "compact":
            return compact(report, rules, {**run_times, **given_times}, keep_nodes)
        return rebalance(report, rules, min_gain, overload, max_moves)

    job = _Job(
        make,
        rules,
        kind == "compact",
        output,
        apply,
        options.parsed("--timeout", parse_duration, timeout),
    )
    if saved:
        job.show(_load(saved, lambda report: make(report, rules, {})))
    else:
        connection.run(job.run, apply)


@dataclass(frozen=True)
class _Job:
    make: Callable[[ClusterReport, Rules, RunTimes], Plan]
    rules: Rules
    wants_run_times: bool
    output: Output
    apply: bool
    landing_seconds: float

    async def run(self, status: StatusPort, api: Kubernetes | None) -> None:
        rules, report = self.rules, await status.get("/v1/cluster", ClusterReport)
        if api:
            rules = replace(rules, volumes=await read_volumes(api), budgets=await read_budgets(api))
        groups = (
            (await status.get("/v1/variability", Variability)).groups
            if self.wants_run_times
            else ()
        )
        plan = self.make(report, rules, median_run_times(groups))
        warn(report.warnings)
        if not (api and self.apply):
            return self.show(plan)
        if not self.output.is_data:
            say_plan(plan)
        applier, stopped = Applier(api, status, report, rules, self.landing_seconds, _tell), None
        try:
            await applier.apply(plan)
        except (Stopped, InputError) as error:
            stopped = str(error)
        if self.output.is_data:
            self.output.print(asdict(plan) | {"applied": len(applier.done), "stopped": stopped})
        _tell(
            f"made {len(applier.done)} of {len(plan.moves)} moves"
            + (f"; stopped: {stopped}" if stopped else "")
        )
        raise typer.Exit(1 if stopped else 0)

    def show(self, plan: Plan) -> None:
        if self.output.is_data:
            return self.output.print(plan)
        say_plan(plan)
        return (
            say("", "Nothing was changed: that takes --apply.")
            if plan.moves or plan.emptied
            else None
        )


def _load(path: Path, make: Callable[[ClusterReport], Plan]) -> Plan:
    text = read_text(path, _MAX_SAVED_BYTES)
    with located(path):
        return make(decode(text, ClusterReport))


def _tell(line: str) -> None:
    console(stderr=True).print(printable(line), soft_wrap=True)
