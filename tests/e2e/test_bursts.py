"""Real kubelets under load. `make bench` runs the longer version."""

import pytest

from tests.lab.bursts import STOCK_SCHEDULER, run_bursts
from tests.lab.machine import MILAN_KUBELET

PODS = 120


@pytest.mark.timeout(600)
def test_bursts_are_predicted_and_split_half_as_often(lab):
    settings = MILAN_KUBELET | {"topologyManagerPolicy": "single-numa-node"}
    lab.add_machines([f"milan-{n}" for n in range(6)], settings=settings)
    lab.start().plane.start_scheduler(STOCK_SCHEDULER)
    ours, stock = run_bursts(lab, PODS, "numafit"), run_bursts(lab, PODS, "default-scheduler")
    assert ours.rejected == 0
    assert ours.placed >= 0.9 * PODS
    assert ours.exact >= 0.99 * ours.placed, ours
    assert ours.split / ours.placed <= stock.split / stock.placed / 2
    assert not any(node["distrusted"] for node in lab.report()["nodes"])
