"""Large and awkward gangs, under the real scheduler and Job controller. Kubelets are pretended."""

from collections import Counter

import pytest

from numafit.kube.objects import SPACER, ZONE
from tests.e2e.test_upkeep import run_study_pod
from tests.lab import objects
from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane
from tests.lab.machine import STUDY, STUDY_KUBELET
from tests.lab.pretend_kubelets import pretend_kubelets
from tests.support.programs import wait_for

NODES = ["a1", "a2", "b1", "c1"]  # the letter is the zone


def finish(pod, tree, uid):
    is_spacer = pod["metadata"]["name"].startswith(SPACER)
    return {"phase": "Pending"} if is_spacer else run_study_pod(pod, tree, uid)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("lab")) as plane:
        lab = Cluster(plane, steer=True)
        lab.add_machines(
            NODES, False, lambda name: {ZONE: name[0]}, topology=STUDY, settings=STUDY_KUBELET
        )
        plane.start_controllers("job", "garbagecollector")
        with pretend_kubelets(lab.start(), finish):
            yield lab


@pytest.fixture
def cluster(started):
    wait_for(lambda: all(node["free"] for node in started.report()["nodes"]))
    yield started
    started.clear()
    wait_for(lambda: not any(machine.cpusets() for machine in started.machines.values()))


def run_gang(cluster, name, sizes, **spec):
    """Returns the members' nodes. The plan must not have been given up on the way."""
    gang = {"numafit/gang": name}, {"numafit/gang-size": str(len(sizes))}
    names = [f"{name}-{index}" for index in range(len(sizes))]
    for member, cpu in zip(names, sizes, strict=True):
        cluster.api.create(objects.pod(member, cpu, labels=gang[0], annotations=gang[1], **spec))
    nodes = cluster.bound(*names)
    assert f"default/{name}-0 is not bound" not in (cluster.plane.work / "extender.log").read_text()
    return nodes


def test_the_study_as_a_gang(cluster, numafit):
    study = "study", "--gang", "--image=numafit", "--pods=4", "--repeats=2", "--hold=0s"
    outcome = numafit(*study, "--apply", "--json", "--kubeconfig", cluster.plane.kubeconfig)
    (group,) = outcome.json["groups"]
    assert (group["placements"], len(group["runs"]), group["split_ratio"]) == (8, 2, 0)
    log = (cluster.plane.work / "extender.log").read_text()
    assert log.count("is complete, and is being bound") == 2


def test_more_members_than_the_status_port_takes_connections(cluster):
    nodes = run_gang(cluster, "large", [1] * 200 + ["100m"] * 100)
    assert set(nodes) == set(NODES)


def test_members_that_must_be_in_different_zones(cluster):
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"numafit/gang": "apart"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    nodes = run_gang(cluster, "apart", [4] * 3, affinity=apart)
    assert sorted(node[0] for node in nodes) == ["a", "b", "c"]


def test_members_with_a_hard_spread(cluster):
    spread = {
        "topologyKey": ZONE,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"numafit/gang": "even"}},
    }
    nodes = run_gang(cluster, "even", [20] * 6, topologySpreadConstraints=[spread])
    assert Counter(node[0] for node in nodes) == {"a": 2, "b": 2, "c": 2}
