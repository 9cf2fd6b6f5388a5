"""An extender's view, fed by hand and on a fake clock."""

import asyncio
from types import SimpleNamespace

from msgspec.structs import replace

from numafit.clients.objects import ApiNode, ApiPod, cluster_node, cluster_pod
from numafit.extender.decide import Decider
from numafit.extender.service import ExtenderSettings
from numafit.extender.status import cluster_report
from numafit.extender.view import ClusterView
from numafit.kubelet.records import CpuRecord
from numafit.kubelet.settings import parse_settings
from numafit.machine.cpuset import CpuSet
from numafit.observe.node import Kubelet
from numafit.render.json import decode, encode
from numafit.render.state import AgentState
from tests.lab import objects
from tests.lab.machine import STUDY, STUDY_KUBELET


def pod(name, cpu, memory="1Gi", status=None, owner=None, **more):
    """Its name is its UID too."""
    made = objects.pod(name, cpu, memory, **more)
    owners = [
        {
            "apiVersion": "apps/v1",
            "kind": owner,
            "name": name,
            "uid": f"of-{name}",
            "controller": True,
        }
    ]
    made["metadata"] |= {"uid": name, "ownerReferences": owners if owner else []}
    return cluster_pod(decode(encode(made | {"status": status or {}}), ApiPod))


class Fed:
    def __init__(self, *nodes, topology=STUDY, **settings):
        self.now, self.topology = 1000.0, topology
        self.settings = parse_settings(STUDY_KUBELET | settings)
        self.view = ClusterView(clock=lambda: self.now)
        self.decider = Decider(self.view, lambda _: True)
        for name in nodes:
            self.add_node(name)
            self.record(name)

    def add_node(self, name, **changes):
        cpus = len(self.topology.cpus - self.settings.reserved_system_cpus)
        node = cluster_node(decode(encode(objects.node(name, cpus)), ApiNode))
        self.view.put_node(replace(node, **changes))

    def record(self, node, pool=None, usage=None, pod_usage=None, **held):
        """Keywords are UIDs, each with the CPU list of its one container."""
        entries = {uid: {"app": CpuSet.parse(cpus)} for uid, cpus in held.items()}
        rest = self.topology.cpus - CpuSet.union(entry["app"] for entry in entries.values())
        record = CpuRecord("static", CpuSet.parse(pool) if pool else rest, entries)
        state = AgentState(
            topology=self.topology,
            reserved_cpus=self.settings.reserved_system_cpus,
            kubelet=Kubelet(self.settings, record),
            usage=usage,
            pod_usage=pod_usage or {},
        )
        self.view.put_state(node, state)

    def select(self, wanted, *offered):
        self.view.put_pod(wanted)
        return self.decider.select(wanted, set(offered or self.view.ledgers))

    def bind(self, wanted, node, **changes):
        self.view.put_pod(replace(wanted, node=node, **changes))

    def free(self, node):
        room = self.view.fleet.nodes[node].room
        return room and str(room.cpus)

    def wait(self, seconds):
        self.now += seconds
        self.view.expire(is_current=True)

    def woken(self):
        return [waiting.name for waiting in self.decider.due_to_wake()]

    def report(self):
        extender = SimpleNamespace(
            view=self.view, decider=self.decider, settings=ExtenderSettings(), api_problem=None
        )
        return asyncio.run(cluster_report(extender, brief=False))
