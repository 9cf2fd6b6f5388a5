"""Nodes as values, without a host tree behind them."""

from numafit.machine.cpuset import CpuSet
from numafit.machine.score import score
from numafit.observe.node import Container, Node, Pod
from tests.support.hosts import SMALL


def node_with(cpus_by_uid, workload=None, topology=SMALL):
    def pod(uid, cpus):
        placement = score(topology, CpuSet.parse(cpus))
        app = Container(
            id=uid, name="app", cpus=placement.cpus, exclusive=True, placement=placement
        )
        name = f"{workload(uid)}-0" if workload else uid.replace("-", "x")
        return Pod(uid=uid, namespace="ns", name=name, qos="Guaranteed", containers=(app,))

    pods = tuple(pod(uid, cpus) for uid, cpus in cpus_by_uid.items())
    return Node(name="node", topology=topology, pods=pods, pods_visible=True)
