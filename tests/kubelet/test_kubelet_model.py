"""The model, against decisions recorded from real kubelets."""

import json
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.errors import InputError
from numafit.kube.quantity import parse_count, parse_duration, parse_millis
from numafit.kube.request import simple_pod
from numafit.kubelet import options
from numafit.kubelet.admission import predict
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import kubelet_model
from numafit.kubelet.settings import KubeletSettings
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import excess, score
from numafit.machine.topology import regular_topology
from tests.support.programs import FIXTURES

RESERVED = CpuSet.parse("0")
machines = st.builds(regular_topology, *[st.integers(1, most) for most in (2, 2, 3, 4, 2)])
settings = st.builds(
    KubeletSettings,
    st.just("static"),
    st.sets(st.sampled_from(sorted(options.CPU_OPTIONS)), max_size=2).map(sorted).map(tuple),
    topology_manager_policy=st.sampled_from(options.TOPOLOGY_POLICIES),
)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    with tarfile.open(FIXTURES / "traces.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return sorted(folder.rglob("*.jsonl"))


def test_every_recorded_decision_matches(numafit, traces):
    results = {path.name: numafit("replay", path, "--json").json for path in traces}
    assert [name for name, result in results.items() if result["disagreements"]] == []
    assert sum(len(result["decisions"]) for result in results.values()) == 5322


def test_recorded_outcomes_only_count_disagreements(numafit, traces, tmp_path):
    lines = [json.loads(line) for line in traces[0].read_text().splitlines()]
    next(line for line in lines if line.get("cpusets"))["cpusets"] = {"app": "0"}
    (tmp_path / "t").write_text("\n".join(map(json.dumps, lines)))
    altered = numafit("replay", tmp_path / "t", "--json").json
    assert altered == numafit("replay", traces[0], "--json").json | {"disagreements": 1}
    assert "1 disagreement" in numafit("replay", tmp_path / "t").out


def test_bad_traces(numafit, traces, tmp_path):
    header, first, *_ = traces[0].read_text().splitlines()
    for text, cause in (
        (first, "line 1: not a trace's header"),
        (f"{header}\n{first[:40]}", "line 2"),
    ):
        (tmp_path / "t").write_text(text)
        assert cause in numafit("replay", tmp_path / "t").refusal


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
