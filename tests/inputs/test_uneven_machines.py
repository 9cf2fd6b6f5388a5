"""Machines whose cores or sockets differ in size, or whose XML leaves NUMA nodes out."""

from msgspec.structs import replace

from numafit.machine.cpuset import CpuSet
from tests.support.hosts import SMALL, Tree
from tests.support.inputs import INPUTS

HYBRID = INPUTS / "hybrid/machine.xml"
GPU_MEMORY = INPUTS / "gpu-memory-nodes.xml"


def test_kubelet_hands_out_the_reserved_sibling_of_a_hybrid_core(numafit):
    predict = ("predict", HYBRID, "--cpus", 2, "--reserved-cpus", 0, "--json", "--kubelet-version")
    answer = numafit(*predict, "1.34").json
    assert (answer["placement"]["cpus"], answer["approximate"]) == ("0-1", [])
    assert "differ in threads" in numafit(*predict, "1.37").json["approximate"][0]


def test_decisions_recorded_on_hybrid_cores(numafit):
    report = numafit("replay", INPUTS / "hybrid/trace.jsonl", "--json").json
    assert (len(report["decisions"]), report["disagreements"]) == (39, 0)


def test_a_socket_counts_as_free_when_it_has_the_average_number_of_free_cpus(numafit, tmp_path):
    packages = (CpuSet.parse("0-9"), CpuSet.parse("10-15"))
    tree = Tree(tmp_path, replace(SMALL, packages=packages, numa_nodes={0: SMALL.cpus}))
    answer = numafit("predict", tree.root, "--cpus", 10, "--reserved-cpus", "0-1", "--json").json
    assert answer["placement"]["cpus"] == "0-9"


def test_unlisted_numa_nodes_count_towards_kubelets_limit(numafit):
    flags = ("--cpus", 4, "--reserved-cpus", 0, "--topology-manager-policy", "restricted")
    refusal = numafit("predict", GPU_MEMORY, *flags).refusal
    assert "kubelet would not start" in refusal
    assert "34 NUMA nodes needs max-allowable-numa-nodes" in refusal
    raised = ("--topology-manager-policy-options", "max-allowable-numa-nodes=34", "--json")
    assert numafit("predict", GPU_MEMORY, *flags, *raised).json["placement"]["cpus"] == "1-4"


def test_no_topology_policy_is_advised_that_kubelet_would_refuse(numafit):
    outcome = numafit("advise", GPU_MEMORY, "--sizes", "6,10", "--reserved-cpus", 0, "--nodes", 2)
    assert outcome.status == 0
    assert "topologyManagerPolicy" not in outcome.out or "max-allowable-numa-nodes" in outcome.out
