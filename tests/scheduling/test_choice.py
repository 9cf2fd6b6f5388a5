from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from numafit.kube.request import simple_pod
from numafit.kubelet.free import FreeResources
from numafit.kubelet.free_memory import FreeMemory
from numafit.kubelet.model import kubelet_model
from numafit.kubelet.settings import KubeletSettings
from numafit.machine.cpuset import CpuSet
from numafit.scheduling import rule
from numafit.scheduling.costs import PendingPod
from numafit.scheduling.explain import judge, situation
from numafit.scheduling.fit import Candidate, fit_of, largest_aligned
from numafit.scheduling.fleet import Fleet
from tests.support.hosts import SMALL

GIB = 1 << 30
STATIC = KubeletSettings("static")


def node(name, free, settings=STATIC, memory=None):
    model, cpus = kubelet_model(SMALL, settings, CpuSet.parse("0")), CpuSet.parse(free)
    return Candidate(
        name, 15_000, 64 * GIB, len(cpus) * 1000, 32 * GIB, model, FreeResources(cpus, memory)
    )


def fleet_of(nodes, strategy="pack", seen=()):
    fleet = Fleet(strategy)
    for candidate in nodes:
        fleet.put(candidate)
    for size in seen:
        fleet.note_demand(simple_pod(size * 1000))
    return fleet


def chosen(nodes, cpus, strategy="pack", seen=(), **ask):
    fleet = fleet_of(nodes, strategy, seen)
    return rule.choose(
        fleet, PendingPod(simple_pod(round(cpus * 1000), GIB), **ask), set(fleet.nodes)
    )


def test_best_fit():
    nodes = [Candidate(f"{n}", 100_000, 100 * GIB, n * 1000, n * GIB) for n in (4, 2)]
    short = Candidate("short", 100_000, 100 * GIB, 90_000, GIB // 2)
    assert [chosen([*nodes, short], 1, strategy).node for strategy in ("pack", "spread")] == [
        "2",
        "4",
    ]


def test_numa_outranks_l3_which_outranks_fit():
    across_numa, across_l3, aligned = node("a", "6-9"), node("b", "2-7"), node("c", "4-15")
    assert chosen([across_numa, across_l3, aligned], 4).node == "c"
    assert chosen([across_numa, across_l3], 4).node == "b"
    assert chosen([across_numa, aligned], 4, penalties={"c": 1}).node == "a"
    assert chosen([across_l3, aligned], 4, avoid={"c"}).node == "b"


def test_only_rejections_and_requirements_drop_a_node():
    blind = Candidate("blind", 15_000, 64 * GIB, 15_000, 64 * GIB)
    nodes = [node("numa", "6-9"), node("l3", "2-7"), node("full", "1"), blind]
    assert chosen([nodes[0], blind], 4).node == "numa"
    assert chosen(nodes[2:], 4).node == "blind"
    assert chosen(nodes, 4, require="numa").node == "l3"
    assert chosen(nodes, 4, require="l3").refusals == {
        "numa": rule.WOULD_SPLIT["numa"],
        "l3": rule.WOULD_SPLIT["l3"],
        "full": rule.WOULD_REJECT,
        "blind": rule.UNPREDICTABLE,
    }


def test_look_ahead_keeps_the_only_room_for_a_large_pod():
    nodes = [node("whole", "8-15"), node("bits", "2-7,9-15")]
    assert chosen(nodes, 1).node == "whole"
    assert chosen(nodes, 1, seen=[8]).node == "bits"


def test_approximate_nodes_are_spread_over_and_dropped_only_for_certain():
    managed = replace(
        STATIC, topology_manager_policy="single-numa-node", memory_manager_policy="Static"
    )
    plenty, none = (
        FreeMemory.estimate({n: {"memory": amount} for n in (0, 1)}) for amount in (8 * GIB, 0)
    )
    assert (
        chosen(
            [node("tight", "4-7", managed, plenty), node("loose", "4-15", managed, plenty)], 4
        ).node
        == "loose"
    )
    assert chosen([node("a", "4-15", managed, none)], 4).refusals == {"a": rule.WOULD_REJECT}


frees = st.sets(st.integers(1, 15)).map(lambda cpus: str(CpuSet.of(cpus)))


@given(
    st.lists(frees, min_size=1, max_size=12),
    st.integers(1, 8),
    st.sampled_from(["pack", "spread"]),
    st.randoms(),
)
def test_the_choice_ignores_order_and_history_and_agrees_with_its_explanation(
    states, cpus, strategy, rng
):
    nodes, seen = [node(f"n{n}", free) for n, free in enumerate(states)], [2, 4, 4, 8]
    expected, ask = (
        chosen(nodes, cpus, strategy, seen).node,
        PendingPod(simple_pod(cpus * 1000, GIB)),
    )
    fleet = fleet_of(
        [node(old.name, "1-15") for old in nodes] + [node("gone", "4-7")], strategy, seen[::-1]
    )
    rule.choose(fleet, ask, set(fleet.nodes))
    fleet.remove("gone")
    for candidate in rng.sample(nodes, len(nodes)):
        fleet.put(candidate)
    assert rule.choose(fleet, ask, set(fleet.nodes)).node == expected
    verdicts = judge(situation(fleet, ask, set(fleet.nodes), expected), ask)
    assert (None if verdicts[0].refused else verdicts[0].node) == expected
    advice = rule.scores(fleet, ask, set(fleet.nodes))
    assert [name for name, points in advice.items() if points >= 10] == [expected] * bool(expected)


@given(frees)
def test_the_largest_aligned_pod(free):
    model, room = node("n", free).model, FreeResources(CpuSet.parse(free))
    sizes = [n for n in range(1, 16) if fit_of(model, room, simple_pod(n * 1000)).aligned]
    assert largest_aligned(model, room) == max(sizes, default=0)
