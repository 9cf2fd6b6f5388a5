import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer
import yaml
from msgspec.structs import replace

from numafit.cli import kubelet_overrides as overrides
from numafit.cli import options
from numafit.cli.output import Output
from numafit.clients.endpoint import Credentials, is_url
from numafit.collectors.text import read_head
from numafit.errors import InputError
from numafit.inputs.samples import Samples
from numafit.inputs.scenario import load_scenario
from numafit.inputs.sources import load_credentials, load_node
from numafit.kube.quantity import counted
from numafit.kubelet.options import UNCORE_CACHE, why_refused
from numafit.observe.node import Kubelet, Node
from numafit.render.json import warning_keys
from numafit.render.terminal.output import percent, say, say_table, warn
from numafit.render.terminal.progress import progress
from numafit.simulation.advice import Advice, Trial, advise
from numafit.simulation.policies import OURS, POLICIES
from numafit.simulation.scenario import AddPod

_SIZE = re.compile(r"\s*([1-9][0-9]{0,4})\s*(?::\s*([1-9][0-9]{0,8})\s*)?")


def command(
    output: Output,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="Any SOURCE, or a scenario.")],
    sizes: Annotated[
        str | None, typer.Option(metavar="CPUS[:WEIGHT],...", help="The mix of pods: 4:3,16:1.")
    ] = None,
    history: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT", help="Read the mix from this, as compare would."),
    ] = None,
    platform: Annotated[
        Literal["gke"] | None, typer.Option(help="Advise only what this platform can set.")
    ] = None,
    policy: Annotated[
        str, typer.Option(metavar="NAME", help="The scheduler, as in simulate.")
    ] = OURS,
    nodes: Annotated[int, typer.Option(min=1, max=500, help="The size of the cluster.")] = 20,
    load: Annotated[float, typer.Option(min=0.05, max=1, help="How full it is on average.")] = 0.7,
    reserved_cpus: overrides.Reserved = None,
    kube_reserved_cpu: overrides.ReservedAmount = None,
    kubelet_version: overrides.Version = None,
    token_file: options.TokenFile = None,
    ca_file: options.CaFile = None,
) -> None:
    """Find the kubelet settings that split the fewest of your pods."""
    if policy not in POLICIES:
        raise InputError(f"--policy: {policy!r} is not one of {', '.join(POLICIES)}")
    credentials = load_credentials(token_file, ca_file)
    node, mix, version = _load(source, credentials)
    if sizes or history or not mix:
        mix = _parse_sizes(sizes) if sizes else _past_sizes(history or [source], node, credentials)
    own = node.kubelet.settings
    pinning = Kubelet(own and replace(own, cpu_manager_policy="static"))
    now, assumed = overrides.overridden_kubelet(
        replace(node, kubelet=pinning), kubelet_version or version, reserved_cpus, kube_reserved_cpu
    )
    if refusal := why_refused(now.topology, now.settings, now.version):
        raise InputError(f"kubelet would not start as it is set now: {refusal}")
    if max(mix) > (room := len(now.topology.cpus - now.reserved)):
        raise InputError(f"a pod of {max(mix)} CPUs is larger than the {room} that a node offers")
    configured = replace(
        now.settings, cpu_manager_policy=own.cpu_manager_policy if own else "static"
    )
    with progress("simulating") as advance:
        present, best = advise(Trial(now, configured, mix, nodes, load, policy, platform), advance)
    steps = _steps(best[0], platform)
    if output.is_data:
        output.print(
            {"sizes": mix, "now": present, "advice": best, "steps": steps, **warning_keys(assumed)}
        )
        return
    listed = ", ".join(map(str, sorted(mix)))
    say(f"Simulated under {policy}: {counted(nodes, 'node')}, {load:.0%} full, pods of {listed}")
    rows = [_row(advice) for advice in (*best[:5], *([] if present in best[:5] else [present]))]
    say_table(("CHANGE", ">SPLIT", ">REJECTED", ">UNPLACED", ">CPUS LOST", ">STOCK"), rows)
    say(
        "CPUS LOST is per node. STOCK is the split share under the default scheduler.",
        style="dim",
    )
    say(
        "",
        f"With the first, an empty node's commonest pods get {' and '.join(best[0].first_pods)}.",
    )
    if best[0].kubelet:
        typer.echo(f"\n# KubeletConfiguration\n{yaml.safe_dump(best[0].kubelet, sort_keys=False)}")
    say(*steps)
    warn(assumed)


def _load(source: str, credentials: Credentials) -> tuple[Node, dict[int, int], str | None]:
    """A scenario gives its first machine, its mix and its version."""
    path = Path(source)
    head = read_head(path) if not is_url(source) and path.is_file() else ""
    if not re.search(r'^(nodes|commands):|"(nodes|commands)"\s*:\s*\[', head, re.MULTILINE):
        return load_node(source, credentials), {}, None
    scenario, _ = load_scenario(path, credentials)
    mix = Counter(c.request.exclusive_cpus for c in scenario.commands if isinstance(c, AddPod))
    del mix[0]
    if not scenario.nodes:
        raise InputError(f"{source}: the scenario starts with no node")
    model = scenario.nodes[0].model
    node = Node(
        topology=model.topology,
        reserved_cpus=model.reserved or None,
        kubelet=Kubelet(model.settings),
    )
    return node, dict(mix), f"1.{model.version}"


def _parse_sizes(text: str) -> dict[int, int]:
    mix = Counter[int]()
    for part in text.split(","):
        if not (match := _SIZE.fullmatch(part)):
            raise InputError(
                f"--sizes: {part[:40]!r} is not a size such as 4, or 4:3 with a weight"
            )
        mix[int(match[1])] += int(match[2] or 1)
    return dict(mix)


def _past_sizes(inputs: list[str], node: Node, credentials: Credentials) -> dict[int, int]:
    samples = Samples(node.topology, credentials)
    for source in inputs:
        samples.read(source)
    # An hwloc file of a whole machine is no pod.
    mix = Counter(len(s.score.cpus) for s in samples.all() if s.score.cpus != node.topology.cpus)
    if not mix:
        raise InputError(f"{inputs[0]}: no pinned pods to learn from; give the mix with --sizes")
    return dict(mix)


def _row(advice: Advice) -> tuple[str, ...]:
    config = advice.kubelet
    changes = [
        config.get("cpuManagerPolicy"),
        "uncore cache" if UNCORE_CACHE in config.get("cpuManagerPolicyOptions", ()) else None,
        "reservedSystemCPUs" in config and f"reserve {config['reservedSystemCPUs']}",
        config.get("topologyManagerPolicy"),
        advice.filler_cpus and f"filler of {advice.filler_cpus}",
        " ".join(f"{old}→{new}" for old, new in advice.resize.items()),
    ]
    shares = advice.split_ratio, advice.rejected_ratio, advice.unplaced_ratio
    return (
        ", ".join(str(change) for change in changes if change) or "nothing",
        *(percent(share, 1) for share in shares),
        f"{advice.cpus_lost:g}",
        percent(advice.default_scheduler_split_ratio, 1),
    )


def _steps(advice: Advice, platform: str | None) -> list[str]:
    steps = []
    if advice.kubelet and platform == "gke":
        steps.append("Set this in the node pool's system configuration. GKE recreates its nodes.")
    elif advice.kubelet:
        steps.append(
            "On each node: drain it, stop kubelet, change its configuration, delete"
            " cpu_manager_state, start kubelet and uncordon. Running pods never change CPUs."
        )
    if advice.kubelet.get("topologyManagerPolicy") in ("restricted", "single-numa-node"):
        steps.append("Kubelet will then reject pods that another scheduler sends without room.")
    if advice.filler_cpus:
        steps.append(
            f"Run a DaemonSet of idle Guaranteed pods of {counted(advice.filler_cpus, 'CPU')}."
            " Each must be the first pinned pod on its node."
        )
    steps += [f"Give pods of {old} CPUs {new}." for old, new in advice.resize.items()]
    return steps or ["Nothing that was tried does better than the present settings."]
