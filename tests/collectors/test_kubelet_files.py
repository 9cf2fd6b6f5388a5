"""Kubelet's records, and its settings wherever they are kept."""

import json

import pytest

from numafit.api.agent_metrics import render_node
from numafit.collectors.platforms import platforms
from numafit.machine.topology import regular_topology
from tests.support.cgroups import POD, A, B, S, U, V, kinds, scope, the_pod
from tests.support.hosts import Tree

STATE = "var/lib/kubelet/cpu_manager_state"
STATIC = "cpuManagerPolicy: static\nreservedSystemCPUs: '0-1'"

USUAL_FILES = sorted(
    {path for platform in platforms().values() for path in platform.config}
    | {f"{platforms()[name].drop_ins}/10-a.conf" for name in ("k3s", "rke2", "openshift")}
)


@pytest.fixture
def pinned(tree):
    return tree.container(scope(A), "4-7").link(U, "p", "app", A)


def test_an_entry_without_a_cgroup_is_no_pod(pinned):
    node = pinned.kubelet(entries={V: {"old": "4-7"}, U: {"app": "4-7"}}).scan()
    assert ([pod.uid for pod in node.pods], node.findings) == ([U], ())
    assert V in node.kubelet.cpu_record.entries


def test_init_containers_strand_cpus(pinned):
    pinned.container(scope(A), "4-5").kubelet(entries={U: {"init": "4-7", "app": "4-5"}})
    node = pinned.scan()
    assert (str(node.pods[0].placement.cpus), str(node.free.cpus)) == ("4-5", "1-3,8-15")
    assert [f.message[:20] for f in node.findings] == ["CPUs 6-7 are strande"]


def test_entries_by_container_id(pinned):
    old = {"policyName": "static", "defaultCpuSet": "0-3,8-15", "entries": {A: "4-7"}}
    node = pinned.kubelet().write({STATE: json.dumps(old)}).scan()
    assert (node.pods[0].containers[0].exclusive, node.findings) == (True, ())


def test_the_cgroup_is_the_truth(pinned):
    node = pinned.container(scope(A), "0-15").kubelet(entries={U: {"app": "4-7"}}).scan()
    container = node.pods[0].containers[0]
    assert (str(container.cpus), container.exclusive, kinds(node)) == (
        "0-15",
        False,
        {"cpuset_mismatch"},
    )


def test_a_deleted_pod_has_no_series(tree):
    uid = tree.kubelet().add_pod("short-lived", "4-7")
    assert b"short-lived" in render_node(tree.scan())
    tree.remove_pod(uid)
    assert b"short-lived" not in render_node(tree.scan())


def test_each_byte_counts_once(pinned):
    pinned.cgroup(POD, {"memory.current": 110}).cgroup(scope(A), {"memory.current": 100})
    pod = the_pod(pinned.container(scope(S), "0-15", more={"memory.current": 10}))
    assert (pod.memory_bytes, [c.memory_bytes for c in pod.containers]) == (110, [100])


@pytest.mark.parametrize("old_pids", [(), (99,)])
def test_one_series_across_a_restart(pinned, old_pids):
    pinned.container(scope(A), "4-7", pids=old_pids).container(scope(B), "4-7").link(
        U, "p", "app", B
    )
    node = pinned.scan()
    assert [container.id for container in node.pods[0].containers] == [B]
    assert render_node(node).count(b"numafit_container_split{") == 1


def test_newer_checkpoints(pinned):
    data = {"policyName": "static", "defaultCpuSet": "0-3,8-15", "entries": {U: {"app": "4-7"}}}
    node = pinned.kubelet(podEntries={}, data=json.dumps(data), dataChecksum=1).scan()
    assert (str(node.free.cpus), node.findings) == ("1-3,8-15", ())


def test_workload_partitioning(tree):
    tree.container(f"kubepods/burstable/pod{U}/{A}", "0-1").link(U, "p", "app", A)
    node = tree.kubelet("0-1", defaultCpuSet="2-15").scan()
    assert (node.pods[0].containers[0].exclusive, node.findings) == (False, ())
    assert not node.kubelet.other_allocator


def test_another_allocator(pinned):
    node = pinned.kubelet(policyName="none", defaultCpuSet="").scan()
    assert (node.kubelet.other_allocator, node.free) == (True, None)


@pytest.mark.parametrize("path", USUAL_FILES)
def test_settings_are_found(tree, path):
    assert str(tree.write({path[1:]: STATIC}).scan().reserved_cpus) == "0-1"


def test_drop_ins_merge_in_order_and_flags_win(tree):
    main = "etc/kubernetes/kubelet/config.json"
    tree.write(
        {
            "etc/kubernetes/kubelet.conf": "kind: Config",
            main: '{"reservedSystemCPUs": "0", "cpuManagerPolicyOptions": {"a": "true"}}',
            f"{main}.d/40-nodeadm.conf": '{"reservedSystemCPUs": "1"}',
            f"{main}.d/50-ours.conf": "reservedSystemCPUs: 2\ncpuManagerPolicyOptions: {b: true}",
        }
    )
    node = tree.scan()
    assert (str(node.reserved_cpus), node.kubelet.settings.cpu_manager_options) == ("2", ("a", "b"))
    tree.write({"etc/default/kubelet": 'KUBELET_FLAGS="--v 2 --reserved-cpus=3,4"'})
    assert str(tree.scan().reserved_cpus) == "3-4"
    tree.write({"proc/5/comm": "kubelet", "proc/5/cmdline": "kubelet\0--reserved-cpus\0005\0"})
    assert str(tree.scan().reserved_cpus) == "5"


def test_cpus_reserved_by_amount_as_on_gke(tmp_path):
    tree = Tree(tmp_path, regular_topology(2, 1, 7, 4, 2))
    config = "cpuManagerPolicy: static\nkubeReserved: {cpu: 2100m}"
    assert (
        str(tree.write({"home/kubernetes/kubelet-config.yaml": config}).scan().reserved_cpus)
        == "0-1,56"
    )


def test_kubelet_folder_behind_an_absolute_link(tree):
    tree.kubelet("0-1")
    (tree.root / "var/lib/kubelet").rename(tree.root / "elsewhere")
    (tree.root / "var/lib/kubelet").symlink_to("/elsewhere")
    assert str(tree.scan().free.cpus) == "2-15"


@pytest.mark.parametrize("path", [STATE, "var/lib/kubelet/config.yaml"])
@pytest.mark.parametrize("content", ['{"policyName": "sta', "[1]", ""])
def test_a_damaged_file_costs_the_free_cpus_and_no_pod(pinned, path, content):
    node = pinned.kubelet(entries={U: {"app": "4-7"}}).write({path: content}).scan()
    assert (node.free, str(node.pods[0].placement.cpus)) == (None, "4-7")
    assert any(path in warning for warning in node.warnings)
