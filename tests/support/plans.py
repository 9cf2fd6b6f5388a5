"""Clusters to make plans for."""

from benchmarks.scenarios import scenario
from numafit.inputs.scenario import parse_scenario
from numafit.simulation.run import Simulation
from tests.lab.machine import MILAN
from tests.support.views import Fed, pod


def running(name, cpu, memory="1Gi", owner="ReplicaSet", **more):
    return pod(name, cpu, memory, {"phase": "Running"}, owner, **more)


def milan_after_default_scheduler(seed):
    """By node and pod: its request, and its CPU list."""
    simulation = Simulation(parse_scenario(scenario("milan", seed))[0], "least-allocated")
    simulation.run()
    return {
        name: {p.spec.pod: (p.spec.request, str(p.allocation.cpus)) for p in node.pods.values()}
        for name, node in simulation.nodes.items()
    }


def report_of(nodes, max_spacer=0, moved=()):
    """Each pod has a ReplicaSet of its own. Those `moved` are marked as --apply marks them."""
    fed = Fed(*nodes, topology=MILAN, max_spacer=max_spacer, reservedSystemCPUs="0,64")
    for node, pods in nodes.items():
        fed.record(node, **{name: cpus for name, (_, cpus) in pods.items()})
        for name, (request, _) in pods.items():
            made = running(name, request.exclusive_cpus, str(request.memory_bytes))
            fed.bind(made, node, moved_at=fed.now if name in moved else None)
    return fed.report()
