"""Cpusets, processes and memory, in the odd forms that cgroups really take."""

import errno
import os
import shutil

import pytest

from numafit.collectors.host import Host
from numafit.collectors.scan import Scanner
from numafit.machine.cpuset import CpuSet
from tests.support.cgroups import (
    POD,
    A,
    B,
    S,
    U,
    V,
    containers,
    kinds,
    scope,
    the_container,
    the_pod,
)
from tests.support.hosts import CGROUPS, Tree

OLD = f"kubepods/pod{U}/{A}"


@pytest.fixture
def v1(tmp_path):
    return Tree(tmp_path, v2=False)


def test_an_empty_cpuset_inherits(tree):
    container = the_container(tree.container(scope(A), "0-15", more={"cpuset.cpus": ""}))
    assert (str(container.cpus), container.exclusive) == ("0-15", False)


def test_the_effective_set_wins(tree):
    assert containers(the_pod(tree.container(scope(A), "2-7", more={"cpuset.cpus": "2-9"}))) == {
        A: "2-7"
    }


@pytest.mark.parametrize(
    "files",
    [
        {"cpuset.effective_cpus": "4-7", "cpuset.cpus": "2-9"},
        {"cpuset.cpus": "4-7"},
        {"effective_cpus": "4-7", "cpus": "2-9"},
        {"cpus": "4-7"},
    ],
)
def test_v1_names(v1, files):
    assert containers(the_pod(v1.cgroup(f"cpuset/{OLD}", files))) == {A: "4-7"}


def test_no_cpuset_controller(tree):
    container = the_container(tree.cgroup(scope(A), {"cgroup.procs": "9"}))
    assert (str(container.cpus), container.exclusive) == ("0-15", False)
    tree.cgroup("kubepods.slice", {"cpuset.cpus.effective": "2-15"})
    assert str(the_container(tree).cpus) == "2-15"


@pytest.mark.parametrize("folder", ["cpuset", "cpu,cpuset"])
def test_hybrid(v1, folder):
    v1.cgroup("unified", {"cgroup.controllers": ""}).cgroup(f"unified/{OLD}", {"cgroup.procs": "9"})
    v1.cgroup(f"{folder}/{OLD}", {"cpuset.cpus": "4-7"})
    container = the_container(v1.cgroup(f"memory/{OLD}", {"memory.usage_in_bytes": 4096}))
    assert (str(container.cpus), container.memory_bytes) == ("4-7", 4096)


@pytest.mark.parametrize("has_link", [True, False])
def test_the_sandbox_and_the_pod_say_nothing(tree, has_link):
    tree.container(POD, "0-15", pids=()).container(scope(S), "0-15").container(scope(A), "4-7")
    pod = the_pod(tree.link(U, "p", "app", A) if has_link else tree)
    assert containers(pod) == {A: "4-7"}
    assert (str(pod.placement.cpus), pod.placement.l3.spanned, pod.placement.numa.spanned) == (
        "4-7",
        1,
        1,
    )


@pytest.mark.parametrize("evidence", ["record", "quota", "none"])
def test_guaranteed_is_not_pinned(tree, evidence):
    tree.container(scope(A), "4-7").link(U, "p", "app", A).link(U, "p", "sidecar", B)
    tree.container(
        scope(B), "0-3,8-15", more={"cpu.max": "20000 100000"} if evidence == "quota" else {}
    )
    if evidence == "record":
        tree.kubelet(entries={U: {"app": "4-7"}})
    pod = the_pod(tree)
    assert [c.exclusive for c in pod.containers] == [True, False]
    assert str(pod.placement.cpus) == "4-7"


@pytest.mark.parametrize("pool", ["0-3,8-15", "0-3,12-15"])
def test_the_shared_pool_is_not_scored_and_has_no_invented_owner(tree, pool):
    for number in range(3):
        tree.container(f"kubepods/burstable/pod{V[:-1]}{number}/{str(number) * 64}", pool)
    node = tree.kubelet().scan()
    assert [(str(p.containers[0].cpus), p.placement) for p in node.pods] == [(pool, None)] * 3
    assert node.findings == ()


def test_a_changed_cpuset_is_seen(tree):
    scanner = Scanner(Host(tree.container(scope(A), "4-7").root))
    assert containers(scanner.scan().pods[0]) == {A: "4-7"}
    tree.container(scope(A), "0-15")
    assert containers(scanner.scan().pods[0]) == {A: "0-15"}


def test_lists():
    assert [set(CpuSet.parse(text)) for text in ("5", "0,2-3", "\n")] == [{5}, {0, 2, 3}, set()]


def test_a_cpu_that_did_not_come_back(v1):
    assert containers(the_pod(v1.cgroup(f"cpuset/{OLD}", {"cpuset.cpus": "4,6-7"}))) == {A: "4,6-7"}


def test_self_in_a_privileged_pod(tree, numafit):
    tree.cgroup("", {"cpuset.cpus.effective": "0-15"})
    tree.container(scope(A), "6-9", more={"cpuset.mems.effective": "1"})
    tree.write({"proc/self/cgroup": f"0::/{scope(A)}"})
    own = numafit("self", "--json", "--host-root", tree.root).json
    assert (own["cpus"], own["mems"], own["aligned"]) == ("6-9", "1", False)


def test_private_cgroup_namespace(tree, numafit):
    tree.write({"proc/7/cgroup": f"0::/../../{scope(A)}"})
    assert "mount the host's /sys/fs/cgroup" in numafit("inspect", tree.root).refusal


@pytest.mark.parametrize("code", [errno.ENOENT, errno.ENODEV])
def test_a_cgroup_vanishes_mid_read(tree, monkeypatch, code):
    tree.container(scope(A), "4-7", more={"memory.current": 1}).container(scope(B), "8-9")
    tree.link(U, "p", "a", A).link(U, "p", "b", B)
    real_open = os.open

    def vanishing(path, *rest, **more):
        if str(path).endswith(f"{A}.scope/memory.current"):
            shutil.rmtree(tree.root / CGROUPS / scope(A))
            raise OSError(code, os.strerror(code))
        return real_open(path, *rest, **more)

    monkeypatch.setattr(os, "open", vanishing)
    node = tree.scan()
    assert containers(node.pods[0]) == {B: "8-9"}
    assert not any("cannot read" in warning for warning in node.warnings)


def failing(monkeypatch, ending, code):
    real_open = os.open

    def refuse(path, *rest, **more):
        if str(path).endswith(ending):
            raise OSError(code, os.strerror(code))
        return real_open(path, *rest, **more)

    monkeypatch.setattr(os, "open", refuse)


def test_threaded_child(tree, monkeypatch):
    tree.container(scope(A), "4-7").cgroup(f"{scope(A)}/t", {"cgroup.threads": "100\n101\n102"})
    failing(monkeypatch, "/t/cgroup.procs", errno.EOPNOTSUPP)
    node = tree.scan()
    assert node.pods[0].containers[0].pids == (100,)
    assert not any("cannot read" in warning for warning in node.warnings)


def test_an_unreadable_file_costs_only_its_own_field(tree, monkeypatch):
    tree.container(scope(A), "4-7", more={"memory.current": 5})
    failing(monkeypatch, "cpuset.cpus.effective", errno.EACCES)
    node = tree.scan()
    container = node.pods[0].containers[0]
    assert (container.cpus, container.exclusive, container.memory_bytes) == (None, None, 5)
    assert any("Permission denied; grant read access" in warning for warning in node.warnings)


def test_v2_without_host_pids(tree):
    container = the_container(tree.container(scope(A), "4-7", pids=(0, 0, 0)))
    assert (container.process_count, container.pids) == (3, None)


def test_our_own_pid_namespace_is_not_taken_for_the_hosts(tree):
    container = the_container(tree.container(scope(A), "4-7", pids=(1, os.getpid())))
    assert (container.process_count, container.pids) == (2, None)


def test_v1_without_host_pids(v1):
    container = the_container(
        v1.cgroup(f"cpuset/{OLD}", {"cpuset.cpus": "4-7", "cgroup.procs": ""})
    )
    assert (str(container.cpus), container.process_count) == ("4-7", None)


def anon(container):
    return [held.anon_bytes for held in container.memory_by_numa_node.values()]


@pytest.mark.parametrize("page", [4096, 65536])
def test_v1_counts_pages(v1, page):
    v1.cgroup(f"cpuset/{OLD}", {"cpuset.cpus": "4-7"})
    v1.cgroup("memory", {"memory.limit_in_bytes": 2**63 - page})
    v1.cgroup(f"memory/{OLD}", {"memory.numa_stat": "anon=8 N0=2 N1=6"})
    assert anon(the_container(v1)) == [2 * page, 6 * page]


def test_v2_counts_bytes_and_odd_lines_are_skipped(tree):
    container = the_container(tree.container(scope(A), "4-7"))
    assert (container.memory_by_numa_node, container.remote_memory_ratio) == (None, None)
    tree.cgroup(scope(A), {"memory.numa_stat": "vendor line\nanon N0=8192 N1=24576"})
    assert (anon(the_container(tree)), the_container(tree).remote_memory_ratio) == (
        [8192, 24576],
        0.75,
    )


def test_no_limit(tree, v1):
    tree.container(scope(A), "4-7", more={"memory.max": "max"})
    v1.cgroup(f"memory/{OLD}", {"memory.limit_in_bytes": 9223372036854771712})
    assert the_container(tree).memory_limit_bytes is the_container(v1).memory_limit_bytes is None


@pytest.mark.parametrize("mems", ["0", "0-1"])
def test_page_cache_and_unpinned_memory_are_no_crossing(tree, mems):
    stat = f"anon N0={1 << 30} N1=0\nfile N0=0 N1={8 << 30}"
    tree.container(scope(A), "0-3", more={"cpuset.mems.effective": mems, "memory.numa_stat": stat})
    node = tree.scan()
    container = node.pods[0].containers[0]
    assert (container.placement.aligned, container.remote_memory_ratio, kinds(node)) == (
        True,
        0,
        set(),
    )
    assert container.memory_by_numa_node[1].file_bytes == 8 << 30
