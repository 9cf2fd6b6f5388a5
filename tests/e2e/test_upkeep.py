"""plan, reclaim and study against the real API server and controllers, with pretend kubelets."""

import asyncio
import json
import subprocess

import pytest
from msgspec.structs import replace

from numafit.clients.endpoint import Credentials
from numafit.clients.kubernetes import Kubernetes
from numafit.clients.status import StatusPort
from numafit.render.json import decode
from numafit.scheduling.plans.movable import Rules
from numafit.scheduling.plans.rebalance import rebalance
from numafit.scheduling.report import ClusterReport
from numafit.upkeep.apply import Applier, Stopped
from tests.lab import objects
from tests.lab.machine import STUDY, STUDY_KUBELET
from tests.lab.pretend_kubelets import pretend_kubelets
from tests.support.hosts import CGROUPS
from tests.support.programs import NUMAFIT, fetch, fetch_json, running, wait_for

APPS = "/apis/apps/v1/namespaces"
LONG_AGO = "2020-01-01T00:00:00Z"


def run_study_pod(pod, tree, uid):
    """Run the Job's own command, as if inside the pod's cgroup."""
    container, message = pod["spec"]["containers"][0], tree.root / "termination-log"
    if container["name"] != "study":
        return None
    tree.write({"proc/self/cgroup": f"0::/{tree.app_folder(uid).relative_to(tree.root / CGROUPS)}"})
    arguments = [
        part.replace("/dev/termination-log", str(message)) for part in container["command"][1:]
    ]
    facts = {"NUMAFIT_HOST_ROOT": str(tree.root), "NUMAFIT_POD_NAME": pod["metadata"]["name"]}
    subprocess.run([*NUMAFIT, *arguments], env=facts, check=True, capture_output=True)
    state = {"terminated": {"exitCode": 0, "message": message.read_text()}}
    status = {
        "name": "study",
        "image": "",
        "imageID": "",
        "ready": False,
        "restartCount": 0,
        "state": state,
    }
    return {"phase": "Succeeded", "containerStatuses": [status]}


@pytest.fixture(scope="module")
def started(lab):
    lab.add_machines(
        ["n0", "n1", "n2"],
        False,
        agent_flags=("--scan-interval=1s",),
        topology=STUDY,
        settings=STUDY_KUBELET,
    )
    lab.plane.start_controllers(
        "replicaset", "statefulset", "disruption", "job", "garbagecollector"
    )
    lab.account = lab.plane.account_kubeconfig("numafit", "numafit-upkeep")
    with pretend_kubelets(lab.start(), run_study_pod):
        yield lab


@pytest.fixture
def cluster(started):
    yield started
    for path in (
        f"{APPS}/default/replicasets",
        "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
    ):
        started.api.call("DELETE", path)
    wait_for(lambda: started.api.delete_pod() or not started.api.pods())
    started.clear()


def settle(cluster, count):
    def running_pods():
        pods = [p for p in cluster.report()["pods"] if p["pod"]["namespace"] != "numafit"]
        return [p["pod"]["phase"] == "Running" and not p.get("in_flight") for p in pods]

    wait_for(lambda: running_pods() == [True] * count, every=0.2)


def two_split_pods(cluster):
    """On 1-4 of n0 and of n1. Then a filler makes n2 the place to be."""
    cordon(cluster, "n2", True)
    for count, name in enumerate(("a", "b"), 1):
        cordon(cluster, "n0", name == "b")
        cluster.api.create(objects.replicated("ReplicaSet", objects.pod(name, 4)))
        settle(cluster, count)
    cordon(cluster, "n0", False)
    cordon(cluster, "n2", False)
    cluster.api.create(objects.pod("filler", 3, nodeName="n2"))
    settle(cluster, 3)


def cordon(cluster, name, is_cordoned):
    cluster.api.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": is_cordoned}})
    wait_for(lambda: cluster.node(name)["spec"]["cordoned"] == is_cordoned)


def versions(cluster):
    listed = (cluster.api.get(f"/api/v1/{kind}")["items"] for kind in ("pods", "nodes"))
    return {
        o["metadata"]["uid"]: o["metadata"]["resourceVersion"] for items in listed for o in items
    }


def flags(cluster):
    return "--url", cluster.url, "--kubeconfig", cluster.account


def with_applier(cluster, report, work):
    async def run():
        async with Kubernetes(cluster.account) as api:
            await work(
                Applier(api, StatusPort(cluster.url, Credentials()), report, Rules(), 30, print)
            )

    asyncio.run(run())


def test_a_budget_stops_a_move_and_nothing_changes_without_apply(cluster, numafit, monkeypatch):
    two_split_pods(cluster)
    report, before = decode(fetch(f"{cluster.url}/v1/cluster"), ClusterReport), versions(cluster)
    monkeypatch.setenv("NUMAFIT_APPLY", "true")
    for command in (
        ("plan", "rebalance"),
        ("plan", "compact"),
        ("plan", "recover", "n0"),
        ("reclaim", "--idle=1s"),
    ):
        assert numafit(*command, *flags(cluster)).status == 0
    spec = {
        "minAvailable": 2,
        "selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
    }
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b"},
        "spec": spec,
    }
    cluster.api.create(budget)
    wait_for(
        lambda: (
            cluster.api.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/b")["status"][
                "currentHealthy"
            ]
            == 2
        )
    )
    with pytest.raises(Stopped, match=r"429.*disruption budget"):
        with_applier(cluster, report, lambda applier: applier.apply(rebalance(report, Rules())))
    assert "budget b allows no eviction" in numafit("plan", "rebalance", *flags(cluster)).out
    assert versions(cluster) == before


def test_a_recreated_pod_is_not_evicted(cluster):
    two_split_pods(cluster)
    report, before = decode(fetch(f"{cluster.url}/v1/cluster"), ClusterReport), versions(cluster)
    plan = rebalance(report, Rules())
    stale = replace(plan, moves=(replace(plan.moves[0], uid="an-earlier-pod"),))
    with pytest.raises(Stopped, match="recreated"):
        with_applier(cluster, report, lambda applier: applier.apply(stale))
    # And if it is recreated after our last look, the API server refuses.
    told = next(told for told in report.pods if told.pod.uid == plan.moves[0].uid)
    earlier = replace(told, pod=replace(told.pod, uid="an-earlier-pod"))
    with pytest.raises(Stopped, match="recreated"):
        with_applier(cluster, report, lambda applier: applier._evict(earlier))
    assert versions(cluster) == before


def test_an_interrupted_apply_can_be_run_again(cluster, numafit):
    two_split_pods(cluster)
    command = ["plan", "rebalance", "--apply", *flags(cluster)]
    with running([*NUMAFIT, *command], stderr=subprocess.PIPE) as first:
        assert b"evicted" in first.stderr.readline()
        first.kill()
    settle(cluster, 3)
    assert numafit(*command, "--json").json["applied"] == 1
    assert cluster.report()["worst_pods"] == []

    def shapes_by_owner():
        groups = fetch_json(f"{cluster.url}/v1/variability")["groups"]
        return {group["workload"]: len(group["shapes"]) for group in groups}

    wait_for(lambda: shapes_by_owner() == {"a": 2, "b": 2, "filler": 1}, every=1)


def test_compact_cordons_then_evicts_and_deletes_no_node(cluster, numafit):
    two_split_pods(cluster)
    outcome = numafit(
        "plan", "compact", "--apply", "--url", cluster.url, "--kubeconfig", cluster.plane.kubeconfig
    )
    assert outcome.status == 0
    assert outcome.err.index("cordoned n0") < outcome.err.index("evicted")
    assert {objects.node_of(pod) for pod in cluster.api.pods().values()} == {"n2"}
    assert [node["spec"]["cordoned"] for node in cluster.report()["nodes"]] == [True, True, False]
    for name in ("n0", "n1"):
        cordon(cluster, name, False)


def test_the_study_runs_as_an_indexed_job(cluster, numafit, tmp_path):
    study = (
        "study",
        "--image=numafit",
        "--pods=2",
        "--repeats=2",
        "--hold=0s",
        "--scheduler=numafit",
    )
    assert "completionMode: Indexed" in numafit(*study).out
    live = (
        "--kubeconfig",
        cluster.plane.kubeconfig,
        "--save",
        tmp_path / "saved",
        "--apply",
        "--json",
    )
    groups = numafit(*study, *live, "--", "/bin/true").json["groups"]
    assert [(g["workload"], g["placements"], len(g["runs"])) for g in groups] == [
        ("study-numafit", 4, 2)
    ]
    assert groups[0]["runs"][0]["seconds"] is not None
    assert numafit("compare", tmp_path / "saved", "--json").json["groups"] == groups
    assert cluster.api.get("/apis/batch/v1/jobs")["items"] == []


def test_reclaim(cluster, numafit):
    api = cluster.api
    api.create(
        {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": "ml", "labels": {"numafit/reclaim": "true"}},
        }
    )
    api.create(objects.custom_resource_definition("kubeflow.org", "v1", "Notebook"))
    api.create(objects.custom_resource_definition("argoproj.io", "v1alpha1", "Workflow"))

    def custom(version, kind, name, **body):
        document = {
            "apiVersion": version,
            "kind": kind,
            "metadata": {"name": name, "namespace": "ml"},
        }
        return wait_for(lambda: api.create(document | body))

    notebook = custom("kubeflow.org/v1", "Notebook", "nb")
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "name": "nb", "controller": True}
    wipes = {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}
    for namespace, name, spec in (
        ("ml", "nb", {}),
        ("ml", "db", {}),
        ("ml", "wipes", wipes),
        ("default", "db", {}),
    ):
        stateful = objects.replicated(
            "StatefulSet", objects.pod(name, 2, namespace=namespace), **spec
        )
        stateful["metadata"]["ownerReferences"] = [owner | {"uid": notebook["metadata"]["uid"]}] * (
            name == "nb"
        )
        api.create(stateful)
    settle(cluster, 4)
    now = api.pod("db-0")["metadata"]["creationTimestamp"]
    for name, phase, ended, ttl in (
        ("old", "Succeeded", LONG_AGO, {"secondsAfterCompletion": 10**9}),
        ("brief", "Failed", now, {"secondsAfterFailure": 1}),
        ("recent", "Succeeded", now, {"secondsAfterFailure": 1}),
        ("running", "Running", None, {}),
    ):
        custom(
            "argoproj.io/v1alpha1",
            "Workflow",
            name,
            spec={"ttlStrategy": ttl},
            status={"phase": phase, "finishedAt": ended},
        )
    api.create(objects.pod("done", "1m", namespace="ml", schedulerName="none"))
    ended = {
        "phase": "Succeeded",
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": LONG_AGO}],
    }
    api.call("PATCH", "/api/v1/namespaces/ml/pods/done/status", {"status": ended})

    assert numafit("reclaim", "--json", *flags(cluster)).json["idle"] == []
    wait_for(
        lambda: len(numafit("reclaim", "--idle=2s", "--json", *flags(cluster)).json["idle"]) == 4,
        every=1,
    )
    outcome = numafit("reclaim", "--idle=2s", "--apply", *flags(cluster))
    assert outcome.status == 0, outcome.err
    assert "kubectl -n ml scale statefulset db --replicas=1" in outcome.out
    sets = api.get("/apis/apps/v1/statefulsets")["items"]
    assert [
        (s["metadata"]["namespace"], s["metadata"]["name"])
        for s in sets
        if not s["spec"]["replicas"]
    ] == [("ml", "db")]
    assert "kubeflow-resource-stopped" in json.dumps(
        api.get("/apis/kubeflow.org/v1/namespaces/ml/notebooks/nb")
    )
    workflows = api.get("/apis/argoproj.io/v1alpha1/workflows")["items"]
    assert [workflow["metadata"]["name"] for workflow in workflows] == ["recent", "running"]
    assert "done" not in api.pods("ml")
    api.call("DELETE", f"{APPS}/default/statefulsets")
