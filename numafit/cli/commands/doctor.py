import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from numafit.cli.connect import Connection
from numafit.cli.kubelet_hints import KubeletOptions
from numafit.cli.output import Output
from numafit.cluster.checkup import check_cluster
from numafit.collectors.credentials import readable_credentials
from numafit.collectors.platforms import DEFAULT_ROOT, usual_roots
from numafit.inputs.sources import load_node
from numafit.observe.checkup import Check, check_node
from numafit.phrases import first_few, printable
from numafit.render.terminal.output import say_table

_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}


def command(
    kubelet: KubeletOptions,
    connection: Connection,
    output: Output,
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SOURCE]", help="A node. Without one: this node, or else the cluster."
        ),
    ] = None,
) -> None:
    """Say what is missing on a node or in a cluster, and how to fix it. Exits 1 on a failure."""
    credentials = connection.credentials
    has_cluster = "KUBECONFIG" in os.environ or os.path.exists(os.path.expanduser("~/.kube/config"))
    is_node = any(map(os.path.exists, usual_roots()))
    if source is None and (connection.is_given or (has_cluster and not is_node)):
        checks = connection.run(lambda status, api: check_cluster(status, api, credentials))
    else:
        checks = [
            *check_node(load_node(source or "/", credentials, kubelet.hints)),
            *_exposure(source, kubelet.kubelet_root),
        ]
    has_failed = any(result.status == "fail" for result in checks)
    if output.is_data:
        output.print({"ok": not has_failed, "checks": checks})
    else:
        say_table(("", "", ""), map(_row, checks), show_headings=False)
    raise typer.Exit(int(has_failed))


def _exposure(source: str | None, root: Path | None) -> Iterator[Check]:
    """Inside the agent's pod. `check_node` speaks up where a credential does show."""
    folder = f"{source}{root or DEFAULT_ROOT}"
    if source and os.path.ismount(folder) and not readable_credentials(folder):
        yield Check("secrets", "ok", "kubelet's secrets are covered")


def _row(result: Check) -> tuple[Text, str, Text]:
    names = first_few(result.nodes)
    text = Text(printable(result.detail + (f" ({names})" if names else "")))
    if result.fix:
        text.append(f"\nfix: {printable(result.fix)}", "bold")
    return Text(result.status, _STYLES[result.status]), result.name, text
