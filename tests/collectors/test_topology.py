"""Machines, in the odd forms that sysfs and hwloc really describe."""

import shutil

import pytest
from msgspec.structs import replace

from numafit.collectors.host import Host
from numafit.collectors.hwloc import parse_hwloc
from numafit.collectors.scan import Scanner
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import score
from numafit.machine.topology import regular_topology
from tests.support.cgroups import A, scope
from tests.support.hosts import SMALL, Tree

CPU, NODE = "sys/devices/system/cpu", "sys/devices/system/node"


def sets(*lists):
    return tuple(map(CpuSet.parse, lists))


def scored(tree, cpus):
    return score(tree.scan().topology, CpuSet.parse(cpus))


def each_cpu(tree, name, value):
    tree.write({f"{CPU}/cpu{cpu}/{name}": value(cpu) for cpu in range(16)})


def xml(body, version=' version="2.0"', cpus=range(8)):
    pus = "".join(f'<object type="PU" os_index="{cpu}"/>' for cpu in cpus)
    return f'<topology{version}><object type="Machine">{body}{pus}</object></topology>'


@pytest.mark.parametrize("has_list", [True, False])
def test_offline_cpus(tree, has_list):
    tree.write(
        {f"{CPU}/online": "0-7"} | {f"{CPU}/cpu{n}/online": int(n < 8) for n in range(1, 16)}
    )
    for cpu in range(8, 16):
        shutil.rmtree(tree.root / CPU / f"cpu{cpu}/topology")
    if not has_list:
        (tree.root / CPU / "online").unlink()
    topology = tree.scan().topology
    assert (str(topology.cpus), topology.l3) == ("0-7", sets("0-3", "4-7"))


def test_a_core_with_one_sibling_offline(tmp_path):
    tree = Tree(tmp_path, regular_topology(1, 1, 1, 2, 2)).write({f"{CPU}/online": "0-2"})
    assert tree.scan().topology.cores == sets("0,2", "1")


def test_cpus_go_offline_while_we_run(tree):
    scanner = Scanner(Host(tree.container(scope(A), "6-9").root))
    assert not scanner.scan().pods[0].placement.aligned
    tree.write({f"{CPU}/online": "0-7"})
    node = scanner.scan()
    assert (str(node.topology.cpus), str(node.pods[0].placement.cpus)) == ("0-7", "6-7")


def test_ids_are_not_trusted(tree):
    each_cpu(tree, "topology/core_id", lambda cpu: cpu % 4)
    each_cpu(tree, "topology/physical_package_id", lambda cpu: -1)
    topology = tree.scan().topology
    assert (len(topology.cores), topology.packages) == (16, sets("0-7", "8-15"))


def test_nodes_without_cpus(tree):
    tree.write({f"{NODE}/node{node}/cpulist": "" for node in range(2, 34)})
    numa = scored(tree, "0-15").numa
    assert (len(tree.scan().topology.numa_nodes), numa.spanned, numa.minimum) == (34, 2, 2)


def test_a_node_without_memory(tree):
    assert scored(tree, "6-9").numa.spanned == 2
    only_node_0 = parse_hwloc(xml('<object type="NUMANode" os_index="0" cpuset="0x0f"/>'), "x")
    assert score(only_node_0.topology, CpuSet.parse("2-5")).numa is None


def test_sparse_node_numbers(tree):
    (tree.root / NODE / "node1").rename(tree.root / NODE / "node8")
    assert list(tree.write({f"{NODE}/possible": "0-9"}).scan().topology.numa_nodes) == [0, 8]


def test_no_node_folder_and_two_sockets(tree):
    shutil.rmtree(tree.root / NODE)
    topology = tree.scan().topology
    assert (topology.numa_nodes, len(topology.packages), len(topology.cores)) == (
        {0: SMALL.cpus},
        2,
        16,
    )


def test_no_l3(tree):
    each_cpu(tree, "cache/index3/level", lambda cpu: 2)
    result = scored(tree, "6-9")
    assert (result.l3, result.numa.spanned, result.aligned) == (None, 2, False)


def test_l3_by_level_and_cpus(tree):
    each_cpu(tree, "cache/index3/id", lambda cpu: 16 * (cpu // 8))
    for cpu in range(16):
        (tree.root / CPU / f"cpu{cpu}/cache/index3").rename(
            tree.root / CPU / f"cpu{cpu}/cache/index2"
        )
    assert tree.scan().topology.l3 == SMALL.l3


def test_sub_numa_clustering(tree):
    each_cpu(tree, "cache/index3/shared_cpu_list", lambda cpu: "0-15")
    result = scored(tree, "6-9")
    assert (result.l3.spanned, result.numa.spanned, len(tree.scan().topology.l3)) == (1, 2, 1)


@pytest.mark.parametrize("caches", [("0-5", "6-9", "10-15"), ("0-7", "4-11", "8-15")])
def test_inconsistent_firmware(tmp_path, caches):
    tree = Tree(tmp_path, replace(SMALL, l3=sets(*caches)))
    assert sum(scored(tree, "0-15").l3.counts) == 16
    assert any("inconsistent" in warning for warning in tree.scan().warnings)


def test_two_kinds_of_memory_for_the_same_cpus():
    nodes = "".join(f'<object type="NUMANode" os_index="{n}" cpuset="0xff"/>' for n in (0, 2))
    assert score(parse_hwloc(xml(nodes), "x").topology, CpuSet.parse("0-3")).numa.spanned == 1


@pytest.mark.parametrize("version", ["", ' version="2.0"', ' version="3.0"'])
def test_formats_and_masks(version):
    text = xml('<object type="Core" cpuset="0x00000003,,0x00000001"/>', version, (0, 64, 65))
    assert parse_hwloc(text, "x").topology.cores == sets("0,64-65")


def test_unequal_caches():
    machine = replace(regular_topology(1, 1, 5, 4, 1), l3=sets("0-3", "4-11", "12-19"))
    assert [score(machine, CpuSet.of(range(n))).l3.minimum for n in (12, 17)] == [2, 3]


def test_contiguous_is_not_compact():
    l3 = score(regular_topology(1, 1, 2, 4, 2), CpuSet.parse("0-7")).l3
    assert (l3.spanned, l3.minimum) == (2, 1)
