from typing import Annotated, Any

import typer

from numafit.cli import options
from numafit.cli.connect import Connection
from numafit.cli.output import Output
from numafit.clients.kubernetes import ApiError, Kubernetes
from numafit.clients.status import StatusPort
from numafit.errors import InputError
from numafit.kube.quantity import format_duration, parse_duration
from numafit.render.terminal.output import UNKNOWN, say, say_table, warn
from numafit.scheduling.plans.idle import idle_pods
from numafit.scheduling.report import ClusterReport
from numafit.upkeep.reclaim import Action, Reclaimer

Row = dict[str, Any]


def command(
    connection: Connection,
    output: Output,
    idle: Annotated[
        str, typer.Option(metavar="TIME", help="How long a pod must have been idle.")
    ] = "24h",
    ttl: Annotated[
        str, typer.Option(metavar="TIME", help="How long finished pods are kept.")
    ] = "24h",
    apply: options.Apply = False,
) -> None:
    """List idle pinned pods and old finished ones; stop or delete them where that is allowed."""
    idle_seconds = options.parsed("--idle", parse_duration, idle)
    ttl_seconds = options.parsed("--ttl", parse_duration, ttl)

    async def work(status: StatusPort, api: Kubernetes | None) -> dict[str, list[Row]]:
        assert api is not None
        report, reclaimer = (
            await status.get("/v1/cluster", ClusterReport),
            await Reclaimer.connect(api),
        )
        if apply and not report.is_current:
            raise InputError("the extender has lost the API server, so its view may be old")
        # Everything is read before anything is changed, so a failed read changes nothing.
        stops = [(pod, await reclaimer.way_to_stop(pod)) for pod in idle_pods(report, idle_seconds)]
        ends = [item async for item in reclaimer.finished(report, ttl_seconds)]
        found: dict[str, list[Row]] = {"idle": [], "finished": []}
        for pod, action in stops:
            row = {
                "pod": pod.pod.label,
                "node": pod.node,
                "cpus": pod.cpus,
                "idle_seconds": pod.idle_seconds,
            }
            gain = {"largest_aligned": pod.largest_aligned, "waiting_pods": pod.waiting_pods}
            found["idle"].append(row | gain | await _outcome(reclaimer, action, apply))
        for item in ends:
            age = round(report.time - (item.finished or 0))
            named = {"kind": item.kind, "name": f"{item.namespace}/{item.name}", "age_seconds": age}
            found["finished"].append(named | await _outcome(reclaimer, item.action, apply))
        return found

    found = connection.run(work, needs_api=True)
    rows = found["idle"] + found["finished"]
    output.print(found) if output.is_data else _say(found, idle, apply)
    failures = [f"could not {row['action']}: {row['error']}" for row in rows if row["error"]]
    warn(failures)
    raise typer.Exit(1 if failures else 0)


async def _outcome(reclaimer: Reclaimer, action: Action | str, apply: bool) -> Row:
    row: Row = {"action": None, "left_alone": None, "applied": False, "resume": None, "error": None}
    if isinstance(action, str):
        return row | {"left_alone": action}
    row |= {"action": action.what, "resume": action.resume}
    try:
        if apply:
            await reclaimer.perform(action)
    except ApiError as error:
        return row | {"error": str(error)}
    return row | {"applied": apply}


def _say(found: dict[str, list[Row]], idle: str, apply: bool) -> None:
    def what(row: Row) -> str:
        prefix = "done: " if row["applied"] else "failed: " if row["error"] else "would "
        return f"{prefix}{row['action']}" if row["action"] else f"left: {row['left_alone']}"

    def gain(row: Row) -> str:
        size = UNKNOWN if row["largest_aligned"] is None else f"{row['largest_aligned']} CPUs"
        return ", ".join([size, *row["waiting_pods"][:3]])

    if found["idle"]:
        say_table(
            ("IDLE POD", "NODE", "HOLDS", ">IDLE", "WOULD FIT", "ACTION"),
            (
                (
                    r["pod"],
                    r["node"],
                    str(r["cpus"]),
                    format_duration(r["idle_seconds"]),
                    gain(r),
                    what(r),
                )
                for r in found["idle"]
            ),
        )
    else:
        say(f"No pinned pod has been seen idle for {idle}.")
    say()
    if found["finished"]:
        rows = (
            (r["name"], r["kind"], format_duration(r["age_seconds"]), what(r))
            for r in found["finished"]
        )
        say_table(("FINISHED", "KIND", ">AGE", "ACTION"), rows)
    else:
        say("Nothing finished is past its time to live.")
    for row in found["idle"]:
        if row["applied"]:
            typer.echo(f"to resume: {row['resume']}")
    if not apply and any(row["action"] for rows_of in found.values() for row in rows_of):
        say("", "Nothing was changed: that takes --apply.")
