"""Real kubelets with the memory manager and device plugins. `make bench` runs longer bursts."""

import pytest

from tests.lab.bursts import STOCK_SCHEDULER
from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane
from tests.lab.device_bursts import GPU, PAGES, VF, add_fleet, pod_with, run_bursts
from tests.support.programs import fetch, fetch_json, wait_for


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("lab")) as plane:
        cluster = Cluster(plane, steer=True)
        add_fleet(cluster, 2)
        cluster.start().plane.start_scheduler(STOCK_SCHEDULER)
        yield cluster


@pytest.mark.timeout(600)
def test_bursts_that_fill_the_fleet_are_never_rejected(fleet):
    ours, stock = run_bursts(fleet, 2, "numafit"), run_bursts(fleet, 1, "default-scheduler")
    assert (ours.rejected, ours.wrong, ours.would_have_run) == ({}, 0, 0)
    assert ours.pending > 0 and ours.exact > 0
    assert stock.rejected["TopologyAffinityError"] > 0


def test_explain_names_the_resource_of_a_rejection_and_what_a_pod_got(fleet, numafit):
    def explained(name, once_known):
        wait_for(lambda: fetch_json(f"{fleet.url}/v1/explain/default/{name}")[once_known])
        return " ".join(numafit("explain", name, "--url", fleet.url).out.split())

    # On node-0 the VFs are on NUMA node 1, and so is only one GPU.
    doomed = pod_with("doomed", 2, extra={VF: 1, GPU: 2}, nodeName="node-0")
    fits = pod_with("fits", 2, extra={VF: 7, GPU: 1, PAGES: "2Gi"})
    assert [pod["status"]["phase"] for pod in fleet.run(doomed, fits)] == ["Failed", "Running"]
    rejection = f"rejected by node-0: TopologyAffinityError because of {VF}"
    assert rejection in explained("doomed", "rejection")
    series = f'numafit_cluster_rejections_total{{reason="TopologyAffinityError",resource="{VF}"}}'
    assert series in fetch(f"{fleet.url}/metrics").decode()
    got = f"app: memory on NUMA 1, 1 {GPU} on NUMA 1, 7 {VF} on NUMA 1"
    assert got in explained("fits", "devices")
    fleet.clear()


def test_a_device_that_turns_unhealthy_is_noticed_and_keeps_its_node(fleet):
    machine = fleet.machines["node-0"]

    def gpu():
        record = fetch_json(f"{machine.agent_url}/v1/node")["kubelet"]["device_record"]
        return record["devices"][GPU]["gpu1-0"]

    machine.set_unhealthy("gpu1-0")
    wait_for(lambda: gpu() == {"numa_nodes": [1], "healthy": False})
    machine.set_unhealthy()
    wait_for(lambda: gpu()["healthy"])
