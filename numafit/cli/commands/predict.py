from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace
from rich.text import Text

from numafit.cli import kubelet_overrides as overrides
from numafit.cli import options
from numafit.cli.output import Output
from numafit.errors import InputError
from numafit.inputs.manifest import load_pod
from numafit.inputs.sources import load_credentials, load_node
from numafit.kube.quantity import parse_millis
from numafit.kube.request import PodRequest, simple_pod
from numafit.kubelet.admission import Prediction, predict
from numafit.kubelet.free import FreeResources, free_from_records
from numafit.kubelet.model import KubeletModel
from numafit.kubelet.reserved import allocatable_millicpus
from numafit.machine.cpuset import NO_CPUS, CpuSet
from numafit.machine.score import score
from numafit.observe.node import Node
from numafit.render.machine_svg import machine_svg
from numafit.render.owners import Map, map_of
from numafit.render.terminal.machine_map import machine_map, mark
from numafit.render.terminal.output import (
    console,
    say,
    say_table,
    span,
    verdict,
    warn,
    write_file,
)


def command(
    output: Output,
    source: options.Source,
    cpus: Annotated[
        str | None, typer.Option(metavar="N", help="A Guaranteed pod of this many CPUs.")
    ] = None,
    pod: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Pod, or a workload that makes them.")
    ] = None,
    taken: Annotated[str, typer.Option(metavar="LIST", help="CPUs to count as in use too.")] = "",
    empty: Annotated[
        bool, typer.Option("--empty", help="Leave out the pods that are there.")
    ] = False,
    svg: options.Svg = None,
    reserved_cpus: overrides.Reserved = None,
    kube_reserved_cpu: overrides.ReservedAmount = None,
    cpu_manager_policy_options: overrides.CpuOptions = None,
    topology_manager_policy: overrides.Policy = None,
    topology_manager_scope: overrides.Scope = None,
    topology_manager_policy_options: overrides.TopologyOptions = None,
    kubelet_version: overrides.Version = None,
    token_file: options.TokenFile = None,
    ca_file: options.CaFile = None,
) -> None:
    """Say which CPUs kubelet would give a pod, or why it would reject it."""
    request = _request(cpus, pod)
    node = load_node(source, load_credentials(token_file, ca_file))
    node = replace(node, pods=()) if empty else node
    model, assumed = overrides.overridden_kubelet(
        node,
        kubelet_version,
        reserved_cpus,
        kube_reserved_cpu,
        cpu_manager_policy_options,
        topology_manager_policy,
        topology_manager_scope,
        topology_manager_policy_options,
    )
    doubts: list[str] = [*assumed]
    if node.kubelet.other_allocator:
        doubts.append("something other than kubelet pins CPUs on this node")
    if node.topology.l3_extents:
        doubts.append("this is a restricted view, and the rest of the machine is unseen")
    in_use = score(node.topology, options.parsed("--taken", CpuSet.parse, taken)).cpus
    room = _room(node, model, in_use, empty)
    # What shared pods request is not visible on a node, so this is an upper bound.
    pinned = len(in_use) + sum(len(pod.placement.cpus) for pod in node.pods if pod.placement)
    spare = allocatable_millicpus(node.topology, model.settings) - pinned * 1000
    prediction = predict(model, room, request, replace(request.resources, cpus=spare))
    doubts += prediction.approximate
    why_shared = _why_shared(model, request)
    machine = _map(node, model, prediction)
    if svg:
        write_file(svg, machine_svg(machine).encode())
    if output.is_data:
        containers = prediction.containers.items()
        output.print(
            {
                "rejected": prediction.rejected,
                "containers": {
                    name: held and score(node.topology, held) for name, held in containers
                },
                "placement": score(node.topology, prediction.cpus) if prediction.cpus else None,
                "message": prediction.message,
                "not_pinned": why_shared,
                "approximate": doubts,
            }
        )
        return
    _say_prediction(machine, prediction, why_shared)
    warn(f"approximate: {doubt}" for doubt in doubts)


def _request(cpus: str | None, pod: Path | None) -> PodRequest:
    if pod is not None and cpus is None:
        return load_pod(pod)
    if cpus is None or pod is not None:
        raise InputError("give one of --cpus and --pod")
    if not (millicpus := options.parsed("--cpus", parse_millis, cpus)):
        raise InputError("--cpus must be more than 0")
    return simple_pod(millicpus)


def _room(node: Node, model: KubeletModel, in_use: CpuSet, empty: bool) -> FreeResources:
    record, memory, free = node.kubelet.cpu_record, node.kubelet.memory_record, node.topology.cpus
    if record is None or record.policy != "static":
        pinned = CpuSet.union(pod.placement.cpus for pod in node.pods if pod.placement)
        return FreeResources(free - pinned - model.reserved - in_use)
    # The pool is widened to CPUs that were reserved, in case the flags set them free.
    record = replace(
        record, shared_pool=(record.shared_pool | (node.reserved_cpus or NO_CPUS)) & free
    )
    ended = [*record.entries, *(memory.entries if memory else ())] if empty else []
    return free_from_records(record, memory, model.reserved | in_use, ended)


def _why_shared(model: KubeletModel, request: PodRequest) -> dict[str, str]:
    off = None if model.pins else "kubelet's cpuManagerPolicy is not static"
    reasons = ((c.name, off or request.why_not_pinned(c)) for c in request.containers)
    return {name: reason for name, reason in reasons if reason}


def _map(node: Node, model: KubeletModel, prediction: Prediction) -> Map:
    new = [("the new pod", score(node.topology, prediction.cpus))] if prediction.cpus else []
    present = [(pod.label, pod.placement) for pod in node.pods if pod.placement]
    free = score(node.topology, prediction.free.cpus) if model.pins else None
    return map_of(replace(node, reserved_cpus=model.reserved, free=free), new + present)


def _say_prediction(machine: Map, prediction: Prediction, why_shared: dict[str, str]) -> None:
    if prediction.rejected:
        say(Text.assemble((prediction.rejected, "bold red"), f": {prediction.message}"))
    elif prediction.cpus:
        new = machine.owners[0]
        say(
            Text.assemble(
                mark(new), f" the pod would get {prediction.cpus}, ", verdict(new.placement)
            )
        )
    held = {name: cpus for name, cpus in prediction.containers.items() if cpus}
    if held:
        scores = {name: score(machine.node.topology, cpus) for name, cpus in held.items()}
        rows = [(n, str(s.cpus), s.shape, span(s.l3), span(s.numa)) for n, s in scores.items()]
        say_table(("CONTAINER", "CPUS", "SHAPE", "L3", "NUMA"), rows)
    for name, reason in why_shared.items():
        say(f"{name} would not be pinned: {reason}")
    say()
    say(*machine_map(machine, console().width))
    others = [f"{owner.mark} {owner.label}" for owner in machine.owners[bool(prediction.cpus) :]]
    if others:
        say(", ".join(others), style="dim")
