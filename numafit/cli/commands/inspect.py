from importlib.resources import files
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer
from msgspec import Struct

from numafit.cli import options
from numafit.cli.output import Output
from numafit.clients.endpoint import Credentials, fetch, is_url, route_url
from numafit.collectors.kubelet import KubeletHints
from numafit.collectors.processes import read_processes
from numafit.collectors.scan import Scanner, ScanSettings
from numafit.errors import InputError
from numafit.inputs.hosts import holds_archive, naming, open_host
from numafit.inputs.sources import load_credentials, load_node
from numafit.observe.node import Node, Pod, Process
from numafit.render.json import decode
from numafit.render.machine_svg import machine_svg
from numafit.render.node import node_document, pod_document
from numafit.render.terminal.node import node_map, say_node, say_pod
from numafit.render.terminal.output import warn, write_file

EXAMPLE = files("numafit") / "example.tar.gz"


class _Detail(Struct):
    processes: list[Process] | None = None


def command(
    output: Output,
    source: Annotated[str, typer.Argument(metavar="[SOURCE]", help=options.SOURCE_HELP)] = "/",
    pod: Annotated[
        str | None,
        typer.Option(metavar="[NAMESPACE/]NAME", help="One pod in detail, with its processes."),
    ] = None,
    svg: options.Svg = None,
    or_example: Annotated[
        bool, typer.Option("--or-example", help="Where there are no pods, show a packaged capture.")
    ] = False,
    kubelet_root: options.KubeletRoot = None,
    kubelet_config: options.KubeletConfig = None,
    kubelet_flags: options.KubeletFlags = "",
    token_file: options.TokenFile = None,
    ca_file: options.CaFile = None,
) -> None:
    """Show where every pod's CPUs are, which pods are split, and how badly."""
    credentials = load_credentials(token_file, ca_file)
    hints = KubeletHints(kubelet_root, kubelet_config, kubelet_flags)
    node, processes = _load(source, pod, credentials, hints)
    if or_example and not node.pods_visible:
        warn(["this is no Kubernetes node; showing a packaged capture of an emulated one"])
        node, processes = _load(str(EXAMPLE), pod, credentials, KubeletHints())
    if node.fault:
        raise InputError(f"{source}: {node.fault}")
    machine = node_map(node)
    if svg:
        write_file(svg, machine_svg(machine).encode())
    if pod and output.is_data:
        output.print(pod_document(node, _find(node, pod), processes))
    elif output.is_data:
        output.print(node_document(node))
    else:
        say_pod(node, _find(node, pod), processes) if pod else say_node(machine)
        warn(node.warnings)


def _load(
    source: str, name: str | None, credentials: Credentials, hints: KubeletHints
) -> tuple[Node, list[Process] | None]:
    """The node, and the processes of the named pod."""
    path = Path(source)
    if name and not is_url(source) and (holds_archive(path) or path.is_dir()):
        with open_host(path) as host, naming(path):
            node = Scanner(host, ScanSettings(hints)).scan()
            return node, (node.pods and read_processes(host, _find(node, name))) or None
    node = load_node(source, credentials, hints)
    if name and is_url(source):
        url = route_url(source, f"/v1/pods/{quote(_find(node, name).label)}")
        return node, decode(fetch(url, credentials), _Detail).processes
    return node, None


def _find(node: Node, name: str) -> Pod:
    found = {pod.label: pod for pod in node.pods if name in (pod.label, pod.name, pod.uid)}
    if len(found) != 1:
        cause = f"it could be {' or '.join(found)}" if found else "no such pod runs on this node"
        raise InputError(f"--pod {name}: {cause}")
    return next(iter(found.values()))
