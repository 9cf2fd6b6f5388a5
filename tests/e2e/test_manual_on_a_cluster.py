"""Every `sh` block of the manual, against a real API server and through its proxy.

The proxy refuses loopback addresses, so this runs in a network namespace with one of its own.
"""

import re

from tests.lab import chart, objects
from tests.lab.control_plane import ControlPlane
from tests.lab.kubelet_inside import OWN_ADDRESS
from tests.lab.network import is_in_own_network, run_in_own_network
from tests.support.inputs import capture
from tests.support.manual import PAGES, blocks, shell
from tests.support.programs import NUMAFIT, fetch, running, status_of, wait_for

# These need a registry or a kubelet's port, or are what is running now.
CANNOT_RUN = re.compile(r"make |pipx |docker |export |.* port-forward ")
# test_adoption.py runs these, with real kubelets.
RUN_ELSEWHERE = re.compile(r".*observer.enabled|helm uninstall|kubectl (delete namespace|proxy)")
ORDER = [
    "README.md",
    "quick-start.md",
    "cluster.md",
    "opting-in.md",
    "scheduler.md",
    "upkeep.md",
    "deploying.md",
]


def test_the_manual(tmp_path):
    if not is_in_own_network():
        run_in_own_network(__file__)
        return

    pages = sorted(
        (page for page in PAGES if blocks(page, "sh")), key=lambda page: ORDER.index(page.name)
    )
    lines = (
        "".join(block for page in pages for block in blocks(page, "sh"))
        .replace("\\\n", "")
        .splitlines()
    )
    install, *commands = [
        line for line in lines if not CANNOT_RUN.match(line) and not RUN_ELSEWHERE.match(line)
    ]
    (folder := tmp_path / "work").mkdir()
    with ControlPlane(tmp_path / "lab") as plane:

        def run(command):
            return shell(
                command, folder, KUBECONFIG=str(plane.kubeconfig), IMAGE="registry.example/numafit"
            )

        run(install)
        pretend_that_the_charts_pods_run(plane)
        account = plane.account_kubeconfig("numafit", "numafit-scheduler")
        extender = [*NUMAFIT, "extender", "--kubeconfig", account, "--status-host", OWN_ADDRESS]
        status = f"http://{OWN_ADDRESS}:9822"
        with running(
            [*NUMAFIT, "agent", "--host-root", capture("v2-systemd-t0"), "--host", OWN_ADDRESS]
        ):
            wait_for(lambda: fetch(f"http://{OWN_ADDRESS}:9820/readyz"))
            with running(extender):
                wait_for(lambda: fetch(f"{status}/readyz"))
                said = {command: run(command) for command in commands}
            assert "CPUs 0-1 are reserved (node-1)" in said["kubectl numafit doctor"]
            # The capture's own pods are not in this cluster, so their CPUs count as free.
            assert "node-1  2-5 " in said["kubectl numafit explain solver"]
            with running([*extender, "--token-file", folder / "token"]):
                wait_for(lambda: fetch(f"{status}/readyz"))
                assert {
                    status_of(status + route) for route in ("/", "/metrics", "/v1/cluster")
                } == {401}
                assert "node-1" in run("numafit cluster --token-file token")
                assert "wants a token" in run("! numafit cluster 2>&1")
        for path in ("daemonset/numafit.yaml", "daemonset/examples/study-job.yaml"):
            run(f"kubectl apply --server-side --force-conflicts --dry-run=server -f {path}")
        for document in chart.render({"platform": "gke", "agent": {"processDetail": True}}):
            document["metadata"]["name"] += "-gke"
            plane.api.create(document)


def pretend_that_the_charts_pods_run(plane):
    plane.api.create(objects.node("node-1", 30))
    for component, port in (("agent", 9820), ("scheduler", 9822)):
        labels = {f"app.kubernetes.io/{key}": "numafit" for key in ("name", "instance")}
        labels["app.kubernetes.io/component"] = component
        pod = objects.pod(
            component, "1m", "1Mi", labels=labels, namespace="numafit", nodeName="node-1"
        )
        pod["spec"]["containers"][0]["ports"] = [{"name": "http", "containerPort": port}]
        plane.api.create(pod)
        ready = [{"type": "Ready", "status": "True"}]
        status = {
            "phase": "Running",
            "conditions": ready,
            "podIP": OWN_ADDRESS,
            "podIPs": [{"ip": OWN_ADDRESS}],
        }
        plane.api.call(
            "PATCH", f"/api/v1/namespaces/numafit/pods/{component}/status", {"status": status}
        )
    plane.start_controllers("endpoint", "endpointslice")
    wait_for(
        lambda: plane.api.get("/api/v1/namespaces/numafit/endpoints/numafit-status").get("subsets")
    )
