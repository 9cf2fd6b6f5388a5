"""A spacer shows in kubelet's record, for the extender, and nowhere else."""

import shutil

import pytest

from numafit.agent.store import Store
from numafit.api.agent_metrics import render_node
from numafit.collectors.host import Host
from numafit.collectors.scan import Scanner
from numafit.render.node import node_document
from numafit.render.state import agent_state

UID = "5aaaaaaa-0000-4000-8000-000000000000"


def shown(node):
    return node_document(node) | {"kubelet": None, "time": None}, render_node(node)


@pytest.mark.parametrize("has_cgroup", [False, True])
@pytest.mark.parametrize("has_log_folder", [False, True])
def test_from_its_admission_to_its_end(tree, has_cgroup, has_log_folder):
    tree.kubelet().add_pod("worker", "4-7")
    scanner, store = Scanner(Host(tree.root)), Store(None)
    before = scanner.scan()
    store.record(before, 1)

    tree.entries[UID] = {"numafit-spacer": "1-3"}
    tree.record()
    if has_cgroup:
        tree.pod_folder(UID).mkdir()
    if has_log_folder:
        (tree.root / f"var/log/pods/spacers_numafit-spacer-x2k4q_{UID}").mkdir(parents=True)
    during = scanner.scan(only=())
    assert str(agent_state(during).kubelet.cpu_record.entries[UID]["numafit-spacer"]) == "1-3"
    assert agent_state(during).version != agent_state(before).version

    del tree.entries[UID]
    tree.record()
    shutil.rmtree(tree.root / "var/log/pods", ignore_errors=True)
    for node in (during, scanner.scan()):  # the cgroup, if any, is the last to go
        assert shown(node) == shown(before)
        assert store.record(node, 100) == []


def test_a_pod_that_runs_cannot_hide_behind_a_spacers_names(tree):
    tree.kubelet().add_pod("numafit-spacer-x2k4q", "4-7", container="numafit-spacer")
    node = tree.scan()
    assert ([str(pod.placement.cpus) for pod in node.pods], 4 in node.free.cpus) == (["4-7"], False)
