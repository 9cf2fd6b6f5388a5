from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from numafit.kube.request import simple_pod
from numafit.kube.resources import Resources
from numafit.kubelet.free import FreeResources
from numafit.kubelet.free_memory import FreeMemory
from numafit.kubelet.model import kubelet_model
from numafit.kubelet.settings import KubeletSettings
from numafit.machine.cpuset import CpuSet
from numafit.scheduling import refusals
from numafit.scheduling.choice import SMALL_FLEET, choose, scores
from numafit.scheduling.explain import Decision, judge
from numafit.scheduling.fit import fit_of, largest_aligned
from numafit.scheduling.fleet import Fleet
from numafit.scheduling.node_state import NodeState
from numafit.scheduling.ranking import PendingPod
from tests.support.hosts import SMALL

GIB = 1 << 30
STATIC = KubeletSettings("static")


def bare(name, cpus, gib, allocatable=(15, 64)):
    """A node that cannot be predicted, with so much unrequested."""
    whole = Resources(allocatable[0] * 1000, allocatable[1] * GIB)
    return NodeState(
        name=name, allocatable=whole, unrequested=Resources(cpus * 1000, int(gib * GIB))
    )


def node(name, free, settings=STATIC, memory=None, max_spacer=0):
    model, cpus = kubelet_model(SMALL, settings, CpuSet.parse("0")), CpuSet.parse(free)
    known = {"model": model, "free": FreeResources(cpus, memory), "max_spacer": max_spacer}
    return replace(bare(name, len(cpus), 32), **known)


def fleet_of(nodes, strategy="pack", demand=()):
    fleet = Fleet(strategy, steers=any(each.max_spacer for each in nodes))
    for each in nodes:
        fleet.put(each)
    for size in demand:
        fleet.note_demand(size)
    return fleet


def chosen(nodes, cpus, strategy="pack", demand=(), **pending):
    fleet = fleet_of(nodes, strategy, [*demand, cpus])
    return choose(fleet, PendingPod(simple_pod(cpus * 1000, GIB), **pending), set(fleet.nodes))


def test_best_fit():
    nodes = [bare(f"{n}", n, n, (100, 100)) for n in (4, 2)] + [bare("short", 90, 0.5, (100, 100))]
    assert [chosen(nodes, 1, strategy).node for strategy in ("pack", "spread")] == ["2", "4"]


def test_numa_outranks_l3_which_outranks_fit():
    across_numa, across_l3, aligned = node("a", "6-9"), node("b", "2-7"), node("c", "4-15")
    assert chosen([across_numa, across_l3, aligned], 4).node == "c"
    assert chosen([across_numa, across_l3], 4).node == "b"
    assert chosen([across_numa, aligned], 4, penalties={"c": 1}).node == "a"
    assert chosen([across_l3, aligned], 4, avoid={"c"}).node == "b"


def test_only_rejections_and_requirements_drop_a_node():
    unknown = bare("unknown", 15, 64)
    nodes = [node("numa", "6-9"), node("l3", "2-7"), node("full", "1"), unknown]
    assert chosen([nodes[0], unknown], 4).node == "numa"
    assert chosen(nodes[2:], 4).node == "unknown"
    assert chosen(nodes, 4, require="numa").node == "l3"
    assert chosen(nodes, 4, require="l3").refusals == {
        "numa": refusals.WOULD_SPLIT["numa"],
        "l3": refusals.WOULD_SPLIT["l3"],
        "full": refusals.WOULD_REJECT,
        "unknown": refusals.UNPREDICTABLE,
    }


def test_look_ahead_keeps_the_only_room_for_a_large_pod():
    nodes = [node("whole", "8-15"), node("bits", "2-7,9-15")]
    assert chosen(nodes, 1).node == "whole"
    assert chosen(nodes, 1, demand=[8]).node == "bits"


def test_memory_decides_where_the_memory_manager_runs():
    managed = replace(
        STATIC, topology_manager_policy="single-numa-node", memory_manager_policy="Static"
    )
    plenty, little = (
        FreeMemory.idle({n: {"memory": amount} for n in (0, 1)}) for amount in (8 * GIB, GIB // 4)
    )
    tight, loose = node("tight", "4-7", managed, plenty), node("loose", "4-15", managed, plenty)
    starved = node("starved", "4-7", managed, little)
    assert chosen([tight, loose], 2).node == "tight"
    assert chosen([starved, loose], 4).node == "loose"
    assert chosen([starved], 4).refusals == {"starved": refusals.WOULD_REJECT}
    # Without the memory manager's state it is a guess, and guesses are spread.
    assert (
        chosen([node("tight", "4-7", managed), node("loose", "4-15", managed)], 2).node == "loose"
    )


def test_a_node_that_needs_no_spacer_beats_a_like_one_that_does():
    needs, ready = node("a", "1-7", max_spacer=8), node("b", "8-14", max_spacer=8)
    assert (chosen([needs], 4).spacer, chosen([needs, ready], 4).node) == (3, "b")


def test_the_one_node_that_aligns_is_found_in_a_large_fleet():
    nodes = [node(f"n{n}", "2-7") for n in range(4 * SMALL_FLEET)] + [node("n1x", "8-14")]
    assert chosen(nodes, 4).node == "n1x"
    assert len(chosen(nodes[:-1], 4, require="l3").refusals) == 4 * SMALL_FLEET


def test_advice_for_a_node_that_the_scheduler_knows_first():
    pending = PendingPod(simple_pod(4000, GIB))
    assert scores(fleet_of([node("full", "1")]), pending, {"full", "new"}) == {"full": 0, "new": 10}


frees = st.sets(st.integers(1, 15)).map(lambda cpus: str(CpuSet.of(cpus)))


@given(
    st.lists(frees, min_size=1, max_size=12),
    st.integers(1, 8),
    st.sampled_from(["pack", "spread"]),
    st.sampled_from([0, 8]),
    st.randoms(),
)
def test_the_choice_ignores_order_and_history_and_agrees_with_its_explanation(
    states, cpus, strategy, max_spacer, rng
):
    nodes = [node(f"n{n}", free, max_spacer=max_spacer) for n, free in enumerate(states)]
    demand, pending = [2, 4, 4, 8], PendingPod(simple_pod(cpus * 1000, GIB))
    expected = chosen(nodes, cpus, strategy, demand).node
    earlier = [node(old.name, "1-15", max_spacer=max_spacer) for old in nodes]
    fleet = fleet_of([*earlier, node("gone", "4-7")], strategy, [cpus, *demand[::-1]])
    fleet.remove("gone")
    choose(fleet, pending, set(fleet.nodes))
    for each in rng.sample(nodes, len(nodes)):
        fleet.put(each)
    choice = choose(fleet, pending, set(fleet.nodes))
    assert choice.node == expected
    verdicts = judge(Decision.of(fleet, choice, set(fleet.nodes)))
    assert (None if verdicts[0].refused else verdicts[0].node) == expected
    advice = scores(fleet, pending, set(fleet.nodes))
    assert [name for name, points in advice.items() if points >= 10] == [expected] * bool(expected)


@given(frees)
def test_the_largest_aligned_pod(free):
    alignments = {n: fit_of(node("n", free), simple_pod(n * 1000)).alignment for n in range(1, 16)}
    sizes = [size for size, alignment in alignments.items() if alignment and alignment.is_aligned]
    assert largest_aligned(node("n", free)) == max(sizes, default=0)
