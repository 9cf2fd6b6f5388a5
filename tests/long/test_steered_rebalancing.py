"""`plan rebalance --apply` on a real kubelet with default settings, with steering on."""

from tests.lab import objects
from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane
from tests.lab.machine import STUDY, STUDY_KUBELET
from tests.lab.steering import SPACERS
from tests.support.programs import wait_for


def test_split_pods_are_mended_on_their_own_node(tmp_path_factory, numafit):
    with ControlPlane(tmp_path_factory.mktemp("lab")) as plane:
        cluster, api = Cluster(plane, steer=True), plane.api
        cluster.add_machines(["a"], topology=STUDY, settings=STUDY_KUBELET)
        plane.start_controllers("replicaset", "statefulset")
        cluster.start()
        # Bound without the extender, each pod begins in the middle of a cache.
        for kind, name, replicas in (("ReplicaSet", "web", 2), ("StatefulSet", "db", 1)):
            template = objects.pod(name, 4, nodeName="a")
            update = {"updateStrategy": {"type": "OnDelete"}} if kind == "StatefulSet" else {}
            api.create(objects.replicated(kind, template, replicas, **update))
        wait_for(lambda: [p["pod"].get("ready") for p in cluster.report()["pods"]] == [True] * 3)
        wait_for(lambda: cluster.node("a")["split_pods"] == 3 and cluster.node("a")["max_spacer"])

        account = plane.account_kubeconfig("numafit", "numafit-upkeep")
        command = "plan", "rebalance", "--apply", "--url", cluster.url, "--kubeconfig", account
        assert "names its node" in numafit(*command).err
        unbound = {"spec": {"template": {"spec": {"nodeName": None}}}}
        for path in ("replicasets/web", "statefulsets/db"):
            api.call("PATCH", f"/apis/apps/v1/namespaces/default/{path}", unbound)

        result = numafit(*command, "--timeout=2m", "--json").json
        assert result["applied"] == 3
        assert any(move["spacers"] for move in result["moves"])
        assert cluster.node("a")["split_pods"] == 0
        wait_for(lambda: not api.pods(SPACERS))
