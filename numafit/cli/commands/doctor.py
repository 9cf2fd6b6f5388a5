import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from numafit.cli import options
from numafit.cli.connect import Connection
from numafit.cli.output import Output
from numafit.cluster.checkup import check_cluster
from numafit.collectors.kubelet import ROOTS, KubeletHints
from numafit.inputs.sources import load_node
from numafit.observe.checkup import Check, check, check_node
from numafit.phrases import first_few, printable
from numafit.render.terminal.output import say_table

_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}
_SECRETS = ("pods", "pki", "kubeconfig", "bootstrap-kubeconfig", "config.json")


def command(
    connection: Connection,
    output: Output,
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SOURCE]", help="A node. Without one: this node, or else the cluster."
        ),
    ] = None,
    kubelet_root: options.KubeletRoot = None,
    kubelet_config: options.KubeletConfig = None,
    kubelet_flags: options.KubeletFlags = "",
) -> None:
    """Say what is missing on a node or in a cluster, and how to fix it. Exits 1 on a failure."""
    credentials = connection.credentials
    has_cluster = "KUBECONFIG" in os.environ or os.path.exists(os.path.expanduser("~/.kube/config"))
    is_node = any(map(os.path.exists, ROOTS))
    if source is None and (connection.is_given or (has_cluster and not is_node)):
        checks = connection.run(lambda status, api: check_cluster(status, api, credentials))
    else:
        hints = KubeletHints(kubelet_root, kubelet_config, kubelet_flags)
        checks = [
            *check_node(load_node(source or "/", credentials, hints)),
            *_exposure(source, kubelet_root),
        ]
    has_failed = any(result.status == "fail" for result in checks)
    if output.is_data:
        output.print({"ok": not has_failed, "checks": checks})
    else:
        say_table(("", "", ""), map(_row, checks), show_headings=False)
    raise typer.Exit(int(has_failed))


def _exposure(source: str | None, root: Path | None) -> Iterator[Check]:
    """Inside the agent's pod: whether kubelet's folder shows more than it should."""
    folder = Path(f"{source}{root or ROOTS[0]}")
    if source and os.path.ismount(folder):
        shown = [name for name in _SECRETS if _has_content(folder / name)]
        fix = "add them to kubelet.hideFolders or kubelet.hideFiles"
        yield check(
            "secrets",
            not shown,
            "kubelet's secrets are covered",
            f"readable: {', '.join(shown)}",
            fix,
            "warn",
        )


def _has_content(path: Path) -> bool:
    try:
        return any(path.iterdir()) if path.is_dir() else path.stat().st_size > 0
    except OSError:
        return False


def _row(result: Check) -> tuple[Text, str, Text]:
    names = first_few(result.nodes)
    text = Text(printable(result.detail + (f" ({names})" if names else "")))
    if result.fix:
        text.append(f"\nfix: {printable(result.fix)}", "bold")
    return Text(result.status, _STYLES[result.status]), result.name, text
