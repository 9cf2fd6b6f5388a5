"""The namespace label and `numafit leave`, on the real API server and controllers.

Our scheduler is installed but never started, which is the worst time to leave.
"""

import pytest

from tests.lab import objects
from tests.lab.control_plane import ControlPlane
from tests.support.manual import shell
from tests.support.programs import wait_for

OURS, DEFAULT = "aligner", "default-scheduler"  # not the usual name, which `leave` must find out
INSTALL = (
    "helm install numafit daemonset/chart -n numafit --create-namespace"
    f" --set scheduler.enabled=true,scheduler.name={OURS}"
)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("lab")) as plane:
        folder = tmp_path_factory.mktemp("shell")
        plane.run = lambda command: shell(command, folder, KUBECONFIG=str(plane.kubeconfig))
        plane.run(INSTALL)
        plane.run("kubectl create namespace other")
        plane.run(f"kubectl label namespace default numafit numafit/scheduler={OURS}")
        wait_for(lambda: scheduler_given(plane, plain_pod()) == OURS)
        yield plane


def plain_pod(name="pod", cpu=4, **more):
    return objects.pod(name, cpu, **{"schedulerName": ""} | more)


def scheduler_given(plane, pod):
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods?dryRun=All"
    return plane.api.call("POST", path, pod)["spec"]["schedulerName"]


def with_container(**fields):
    pod = plain_pod()
    pod["spec"]["containers"][0] |= fields
    return pod


def owned_by(api_version, kind, pod):
    owner = {"apiVersion": api_version, "kind": kind, "name": "x", "uid": "1", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return pod


PODS = {
    "millicores": (plain_pod(cpu="4000m"), OURS),
    "limits alone": (with_container(resources={"limits": {"cpu": 2, "memory": "1Gi"}}), OURS),
    "a repeated variable": (with_container(env=[{"name": "A"}, {"name": "A"}]), OURS),
    "an init container": (plain_pod(initContainers=[{"name": "init", "image": "x"}]), OURS),
    "a gang's launcher": (plain_pod(cpu="100m", annotations={"numafit/gang-size": "3"}), OURS),
    "a fraction": (plain_pod(cpu="1500m"), DEFAULT),
    "burstable": (
        with_container(resources={"requests": {"cpu": 1}, "limits": {"cpu": 2}}),
        DEFAULT,
    ),
    "best effort": (with_container(resources={}), DEFAULT),
    "another scheduler": (plain_pod(schedulerName="volcano"), "volcano"),
    "a DaemonSet's": (owned_by("apps/v1", "DaemonSet", plain_pod()), DEFAULT),
    "already bound": (plain_pod(nodeName="node"), DEFAULT),
    "opted out": (plain_pod(labels={"numafit/scheduler": DEFAULT}), DEFAULT),
    "no label": (plain_pod(namespace="other"), DEFAULT),
    "our own namespace": (plain_pod(namespace="numafit"), DEFAULT),
}


@pytest.mark.parametrize("case", PODS)
def test_which_pods_the_label_brings(plane, case):
    pod, scheduler = PODS[case]
    assert scheduler_given(plane, pod) == scheduler


def create_workloads(api):
    named = {"namespace": "other", "schedulerName": OURS}
    api.create(objects.replicated("Deployment", plain_pod("by-label"), 2))
    api.create(objects.replicated("Deployment", plain_pod("by-name", **named), 2))
    api.create(objects.replicated("StatefulSet", plain_pod("db", **named)))
    job = {"template": {"spec": plain_pod(restartPolicy="Never", **named)["spec"]}}
    for kind, spec in (
        ("CronJob", {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job}}),
        ("Job", job),
    ):
        metadata = {"name": kind.lower(), "namespace": "other"}
        api.create({"apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec})
    api.create(plain_pod("bare"))
    api.create(owned_by("ray.io/v1", "RayCluster", plain_pod("ray", nodeName="node", **named)))


def test_leaving(plane, numafit):
    def leave(*flags):
        return numafit("leave", "--kubeconfig", plane.kubeconfig, *flags)

    def pods():
        return plane.api.pods() | plane.api.pods("other")

    def versions():
        kinds = "namespaces,deployments,statefulsets,cronjobs,pods"
        fields = "{.items[*].metadata['uid','generation','labels']}"
        return plane.run(f'kubectl get {kinds} -A -o jsonpath="{fields}"')

    plane.start_controllers("deployment", "replicaset", "statefulset")
    create_workloads(plane.api)
    wait_for(lambda: len(pods()) == 7 and plane.api.pods("numafit"))

    before, plan = versions(), leave("--json").json
    assert versions() == before
    assert (plan["scheduler"], plan["safe_to_uninstall"], len(plan["pods"])) == (OURS, False, 7)
    assert plan["workloads"] == [
        "CronJob other/cronjob",
        "Deployment other/by-name",
        "Job other/job",
        "StatefulSet other/db",
    ]
    assert leave("-n", "default", "--json").json["workloads"] == []
    assert "kubectl label namespace default numafit/scheduler-" in leave().out
    mistyped = leave("--scheduler-name", "alinger", "--json")
    assert mistyped.json["safe_to_uninstall"] is None
    assert f"the installed scheduler is {OURS}" in mistyped.err

    plane.run(
        "kubectl create serviceaccount reader"
        " && kubectl create clusterrole reader --verb=list --resource='*.*'"
        " && kubectl create clusterrolebinding reader --clusterrole=reader"
        " --serviceaccount=default:reader"
    )
    as_reader = ("--kubeconfig", plane.account_kubeconfig("default", "reader"))
    refused = numafit("leave", "--apply", *as_reader)
    assert (refused.status, versions()) == (1, before)
    assert refused.err.count("That failed") == len(plan["namespaces"])  # and it went no further

    # One step is taken by its printed command, as if an earlier run had died after it.
    plane.run(next(step["command"] for step in plan["steps"] if "StatefulSet" in step["what"]))
    assert leave("--apply").status == 0

    def has_rolled_out():
        """Stands in for the default scheduler and kubelet, as a rollout waits for ready pods."""
        for pod in pods().values():
            if pod["spec"]["schedulerName"] == DEFAULT:
                path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
                ready = {"conditions": [{"type": "Ready", "status": "True"}]}
                plane.api.call("PATCH", f"{path}/status", {"status": ready})
        return len(leave("--json").json["steps"]) == 3 and len(pods()) == 7

    wait_for(has_rolled_out, every=0.3)
    assert [step["what"] for step in leave("--json").json["steps"]] == [
        "Let Job other/job finish, or create it anew: a Job's template cannot change.",
        "Wait until pod default/bare has a node, or delete it and create it anew.",
        "Remove schedulerName from RayCluster.ray.io other/x.",
    ]
    schedulers = {name: pod["spec"]["schedulerName"] for name, pod in pods().items()}
    assert sorted(schedulers.values()) == [OURS] * 2 + [DEFAULT] * 5
    assert schedulers["bare"] == schedulers["ray"] == OURS

    plane.run("kubectl delete job job -n other && kubectl delete pod bare")
    plane.api.delete_pod("ray", "other")
    assert leave("--json").json["safe_to_uninstall"] is True


def test_the_label_works_again_after_a_reinstall(plane):
    plane.run(f"helm uninstall numafit -n numafit && {INSTALL}")
    plane.run(f"kubectl label --overwrite namespace other numafit/scheduler={OURS}")
    wait_for(lambda: scheduler_given(plane, plain_pod(namespace="other")) == OURS)
