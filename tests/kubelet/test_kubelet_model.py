"""What holds of every prediction, and the bound on its work."""

from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.errors import InputError
from numafit.kube.quantity import parse_count, parse_duration, parse_millis
from numafit.kube.request import ContainerRequest, pod_of, simple_pod
from numafit.kubelet import distribute, options
from numafit.kubelet import model as model_module
from numafit.kubelet.admission import TOO_MANY_SETS, predict
from numafit.kubelet.effort import LIMIT, Effort
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import kubelet_model
from numafit.kubelet.settings import KubeletSettings
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import excess, score
from numafit.machine.topology import regular_topology

RESERVED = CpuSet.parse("0")
machines = st.builds(regular_topology, *[st.integers(1, most) for most in (2, 2, 3, 4, 2)])
settings = st.builds(
    KubeletSettings,
    st.just("static"),
    st.sets(st.sampled_from(sorted(options.CPU_OPTIONS)), max_size=2).map(sorted).map(tuple),
    topology_manager_policy=st.sampled_from(options.TOPOLOGY_POLICIES),
)


@given(machines, settings, st.sets(st.integers(0, 95)), st.integers(1, 30))
def test_a_prediction_has_the_size_and_is_free(topology, chosen, taken, size):
    free = topology.cpus - RESERVED - CpuSet.of(taken)
    result = predict(
        kubelet_model(topology, chosen, RESERVED), FreeResources(free), simple_pod(size * 1000)
    )
    if result.rejected:
        assert result.free.cpus == free
    else:
        assert (len(result.cpus), result.cpus <= free) == (size, True)
        assert result.free.cpus == free - result.cpus
        assert excess(topology, result.cpus) == score(topology, result.cpus).excess


@pytest.mark.parametrize("option", [options.ACROSS_NUMA, options.BY_SOCKET])
@pytest.mark.parametrize("size", [61, 500, 900])
def test_34_numa_nodes_are_not_enumerated(option, size):
    """Without a bound this would not end, and the test's time limit would fail it."""
    topology = regular_topology(2, 17, 1, 15, 2)
    chosen = KubeletSettings(
        "static", (option,), None, 0, "best-effort", "pod", ((options.CLOSEST_NODES, "true"),)
    )
    free = topology.cpus - CpuSet.of(range(0, 1020, 11))
    assert (
        len(
            predict(
                kubelet_model(topology, chosen, RESERVED),
                FreeResources(free),
                simple_pod(size * 1000),
            ).cpus
        )
        == size
    )


def counted_work(monkeypatch):
    """Steps of search, and picks of CPUs, over every attempt at a prediction."""
    work = Counter()
    spend, pick = Effort.spend, model_module.pick

    def counting_spend(effort, steps):
        work["steps"] += steps
        spend(effort, steps)

    def counting_pick(*arguments):
        work["picks"] += 1
        return pick(*arguments)

    monkeypatch.setattr(Effort, "spend", counting_spend)
    monkeypatch.setattr(model_module, "pick", counting_pick)
    return work


@pytest.mark.parametrize("policy", ["none", "best-effort", "restricted"])
@pytest.mark.parametrize(
    ("init_containers", "most_steps", "most_picks", "is_exact"),
    [(7, LIMIT, 120, True), (9, 0, 20, False), (60, 0, 130, False), (2000, LIMIT // 8, 16, False)],
)
def test_work_for_many_large_init_containers_is_bounded(
    monkeypatch, policy, init_containers, most_steps, most_picks, is_exact
):
    topology = regular_topology(2, 4, 2, 8, 2)
    chosen = KubeletSettings("static", (options.ACROSS_NUMA,), topology_manager_policy=policy)
    sizes = [170 - index % 9 for index in range(init_containers)]
    containers = [ContainerRequest(f"i{n}", "init", size * 1000) for n, size in enumerate(sizes)]
    pod = pod_of([*containers, ContainerRequest("app", "app", 165_000)])
    free = FreeResources(topology.cpus - CpuSet.of(range(0, 256, 23)))
    work = counted_work(monkeypatch)
    result = predict(kubelet_model(topology, chosen, RESERVED), free, pod)
    assert (result.rejected, not result.approximate) == (None, is_exact)
    assert result.containers.keys() == {each.name for each in pod.containers}
    assert work["steps"] <= most_steps
    assert 0 < work["picks"] <= most_picks


def test_a_search_stops_at_the_limit(monkeypatch):
    topology = regular_topology(2, 12, 1, 4, 1)
    chosen = KubeletSettings("static", (options.ACROSS_NUMA,))
    work = counted_work(monkeypatch)
    model, free = kubelet_model(topology, chosen, RESERVED), FreeResources(topology.cpus - RESERVED)
    result = predict(model, free, simple_pod(45_000))
    assert (len(result.cpus), result.approximate) == (45, (TOO_MANY_SETS,))
    assert LIMIT < work["steps"] < LIMIT + 100


@given(st.lists(st.integers(0, 8), min_size=2, max_size=6), st.integers(1, 40), st.integers(1, 2))
def test_distribution_equals_that_of_trying_every_deal(counts, size, unit):
    """Kubelet's own way, against ours that skips the sets which cannot win."""
    free = {1 << node: count for node, count in enumerate(sorted(counts)) if count}
    for width in range(1, min(size, len(free)) + 1):
        share = size // width * unit
        tried = []
        for members in combinations([node for node in free if free[node] >= share], width):
            left = {node: cpus - share * (node in members) for node, cpus in free.items()}
            spare = {node: left[node] // unit for node in members}
            for dealt in distribute._deals(spare, size % width, Effort()):
                picks = [(node, share) for node in members] + [(node, unit) for node in dealt]
                tried.append((distribute._imbalance(left, dealt, unit), picks))
        _, expected = min(tried, key=lambda each: each[0], default=(0, None))
        assert distribute._most_even(free, size * unit, width, unit, Effort()) == expected


def test_quantities_and_durations():
    assert {
        parse_millis(q) for q in (2, "2", "2000m", "2.0", "+2", "2e0", "0.002k", "2000000u", 2.0)
    } == {2000}
    assert [parse_count(q) for q in ("1.5Gi", "1G", "12e6", "1E3", "100m")] == [
        3 << 29,
        10**9,
        12_000_000,
        1000,
        1,
    ]
    assert [parse_duration(text) for text in ("1h30m", "2d", "500ms", "0")] == [
        5400,
        172_800,
        0.5,
        0,
    ]
    for bad in ("", "1GB", "-1", "1e999", "two"):
        with pytest.raises(InputError):
            parse_count(bad)
