"""`milan`'s load on six real kubelets, which believe they are on `milan`'s machine."""

import tempfile
from pathlib import Path

from benchmarks.report import Report
from tests.lab.bursts import STOCK_SCHEDULER, run_bursts
from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane
from tests.lab.machine import MILAN_KUBELET

PODS, NODES = 300, 6


def measure(report: Report, policy: str) -> None:
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        cluster, settings = Cluster(plane), MILAN_KUBELET | {"topologyManagerPolicy": policy}
        cluster.add_machines([f"milan-{n}" for n in range(NODES)], settings=settings)
        cluster.start().plane.start_scheduler(STOCK_SCHEDULER)
        ours, stock = (run_bursts(cluster, PODS, name) for name in ("numafit", "default-scheduler"))
        racing = run_bursts(cluster, PODS, "numafit", deleting_during=True)
    report.note(f"topology policy {policy}; default scheduler: {stock}")
    report.at_least("predicted exactly", 100 * ours.exact / ours.placed, 99, "%", str(ours))
    report.at_most("rejected", ours.rejected, 0, "")
    share = ours.split / ours.placed / (stock.split / stock.placed)
    report.at_most("split share, to the default scheduler's", share, 0.5, "×")
    report.note(f"with deletions during the bursts: {racing}")


def main() -> None:
    report = Report(f"Bursts: {PODS} pods on {NODES} real kubelets")
    for policy in ("none", "single-numa-node"):
        measure(report, policy)
    report.finish()


if __name__ == "__main__":
    main()
