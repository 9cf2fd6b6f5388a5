"""A cluster's own pods, replayed."""

from msgspec.structs import replace

from numafit.kube.selectors import Taint
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import score
from numafit.observe.history import Placement
from numafit.render.gains import gains_html
from numafit.simulation.gains import estimate_gains
from numafit.simulation.observed import observe
from numafit.simulation.platforms import PLATFORMS
from tests.lab.machine import STUDY
from tests.support.views import Fed, pod

RUNNING = {"phase": "Running"}


def run(fed, node, **cpus_by_name):
    for order, (name, cpus) in enumerate(cpus_by_name.items()):
        size = len(CpuSet.parse(cpus))
        fed.bind(pod(name, size, status=RUNNING), node, created=500.0 + order)
    fed.record(node, **cpus_by_name)


def ended(uid, cpu_list, started, until, container="app"):
    cpus = CpuSet.parse(cpu_list)
    names = {"namespace": "batch", "workload": "job", "container": container}
    times = {"started": started, "ended": until}
    return Placement(node="a", pod_uid=uid, cpus=cpus, score=score(STUDY, cpus), **names, **times)


def gains_of(fed, history=(), platform="kubeadm"):
    return estimate_gains(fed.report(), history, PLATFORMS[platform])


def test_the_two_pods_of_the_study():
    fed = Fed("a")
    run(fed, "a", first="1-20", second="21-40")
    gains = gains_of(fed)
    assert {each.name: each.running.split for each in gains.alternatives} == {
        "today": 2,
        "default_scheduler": 2,
        "node_choice": 2,
        "steering": 0,
        "kubelet_settings": 0,
    }
    assert [each.workload for each in gains.workloads] == ["second", "first"]
    assert all(each.with_history is None for each in gains.alternatives)
    for change in gains_of(fed, platform="gke").settings:
        assert change.kubelet.keys() <= PLATFORMS["gke"].accepts


def test_unpinned_pods_stay_and_pools_are_respected():
    fed = Fed("a", "full", "tainted", "cordoned")
    fed.add_node("tainted", taints=(Taint("gpu", "NoSchedule"),))
    fed.add_node("cordoned", cordoned=True)
    fed.bind(pod("web", "54500m", status=RUNNING), "full")
    run(fed, "a", solver="1-4")
    fed.bind(pod("daemon", 2, status=RUNNING, owner="DaemonSet"), "tainted")
    fed.record("tainted", daemon="1-2")
    observed = observe(fed.report(), ())
    assert {node.name: node.millicpus for node in observed.nodes}["full"] == 500
    assert {each.uid: each.allowed_nodes for each in observed.pods} == {
        "solver": {"a", "full", "cordoned"},
        "daemon": {"tainted"},
    }


def test_history_adds_each_ended_pod_once():
    fed = Fed("a")
    run(fed, "a", solver="1-3")
    history = [
        ended("old", "1-8", 10, 19, "init"),
        ended("old", "1-2", 20, 90, "sidecar"),
        ended("old", "3-4", 21, 90),
        ended("solver", "1-3", 95, None),
        replace(ended("elsewhere", "1-4", 10, 20), node="deleted"),
    ]
    gains = gains_of(fed, history)
    today = gains.alternatives[0]
    assert (today.running.pods, today.running.split) == (1, 0)
    assert (today.with_history.pods, today.with_history.split) == (2, 1)
    (workload,) = gains.workloads
    assert (workload.workload, str(workload.worst.cpus)) == ("job", "1-4")


def test_a_silent_node_is_left_out_and_named_as_text():
    fed = Fed("a", "<b>")
    run(fed, "<b>", lost="1-4")
    fed.wait(60)
    run(fed, "a", solver="1-3")
    gains = gains_of(fed)
    assert (gains.nodes, list(gains.nodes_left_out)) == (1, ["<b>"])
    assert gains.alternatives[0].running.pods == 1
    assert b"stale: &lt;b&gt;." in gains_html(gains, [])
