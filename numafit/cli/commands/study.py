import asyncio
from pathlib import Path
from typing import Annotated

import typer
import yaml

from numafit.cli import options
from numafit.cli.output import Output
from numafit.clients.endpoint import Credentials
from numafit.clients.kubernetes import Kubernetes
from numafit.clients.study import Study, job, run_job
from numafit.errors import InputError, Notice
from numafit.inputs.samples import Samples
from numafit.kube.quantity import parse_count, parse_duration
from numafit.observe.variability import shared_nodes, summarize
from numafit.render.json import warning_keys
from numafit.render.terminal.output import console, warn, write_file
from numafit.render.terminal.variability import say_groups


def command(
    output: Output,
    image: Annotated[
        str, typer.Option(metavar="NAME", help="An image with numafit, and the command.")
    ],
    timed: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Time this in each pod."),
    ] = None,
    pods: Annotated[int, typer.Option(min=1, max=1000, help="In each repeat.")] = 5,
    cpus: Annotated[int, typer.Option(min=1, help="Of each pod.")] = 20,
    memory: Annotated[str, typer.Option(metavar="SIZE", help="Of each pod.")] = "1Gi",
    repeats: Annotated[int, typer.Option(min=1, max=1000, help="Under each scheduler.")] = 4,
    scheduler: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repeatable; by default, default-scheduler and numafit."),
    ] = None,
    hold: Annotated[str, typer.Option(metavar="TIME", help="So that pods overlap.")] = "60s",
    timeout: Annotated[str, typer.Option(metavar="TIME", help="For each repeat.")] = "1h",
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep results for compare.")
    ] = None,
    apply: options.Apply = False,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Where to run.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Repeat a Job of pinned pods with and without our scheduler, and compare the placements."""
    options.parsed("--memory", parse_count, memory)
    options.parsed("--hold", parse_duration, hold)
    seconds = options.parsed("--timeout", parse_duration, timeout)
    study = Study(image, pods, cpus, memory, hold, timed or ())
    schedulers = scheduler or ["default-scheduler", "numafit"]
    if not apply:
        first = job(study, schedulers[0], 1)
        output.print(first) if output.is_data else typer.echo(
            yaml.safe_dump(first, sort_keys=False), nl=False
        )
        warn([f"this is the first of {repeats * len(schedulers)} Jobs; --apply runs them"])
        return
    reports: list[str] = []
    losses: list[Notice] = []

    async def run() -> None:
        async with Kubernetes(kubeconfig, context) as api:
            # In turns, so that a drift in the cluster does not favour one scheduler.
            for repeat, name in ((n + 1, name) for n in range(repeats) for name in schedulers):
                console(stderr=True).print(f"repeat {repeat} of {repeats} under {name}")
                told, lost = await run_job(
                    api, namespace or api.namespace, job(study, name, repeat), seconds
                )
                reports.extend(told)
                losses.extend(lost)
                if save:
                    write_file(save, "".join(f"{line.strip()}\n" for line in reports).encode())

    try:
        asyncio.run(run())
    except InputError as error:
        losses.append(Notice("study_stopped", f"the study stopped early: {error}"))
    if not reports:
        raise InputError("; ".join(losses[-3:]))
    samples = Samples(None, Credentials())
    samples.read_text("\n".join(reports), "the pods' reports")
    groups = summarize(samples.all())
    if output.is_data:
        output.print(
            {"groups": groups, "shared_nodes": shared_nodes(samples.all()), **warning_keys(losses)}
        )
    else:
        say_groups(groups)
        warn(losses)
