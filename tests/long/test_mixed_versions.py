"""Release 0.1.0 and today's code in one cluster, as during an upgrade or a rollback."""

import json
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from numafit.cli.main import build, command_names
from tests.lab import chart, objects
from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane
from tests.lab.machine import STUDY, STUDY_KUBELET
from tests.lab.steering import SPACERS, is_aligned, run_bursts
from tests.support.first_release import install_first_release, unpack_first_release
from tests.support.programs import NUMAFIT, fetch_json, tool, wait_for
from tests.support.shapes import changes, shape_of

PLANS = ("plan rebalance", "plan compact", "plan recover a", "reclaim")
VIEWS = ("cluster", "cluster --variability", "explain waiting", "explain alone")
EVERY_OLD_VALUE = {
    "image": {"repository": "example.com/numafit", "pullPolicy": "Always", "pullSecrets": ["s"]},
    "kubelet": {"flags": "--reserved-cpus=0,1", "hideFiles": ["secret"]},
    "agent": {
        "processDetail": True,
        "historyHostPath": "/var/lib/numafit",
        "pushUrl": "http://sink.example",
        "extraArgs": ["--scan-interval=1m"],
        "priorityClassName": "high",
    },
    "scheduler": {"enabled": True, "name": "aligner", "strategy": "spread", "tag": "v1.34.0"},
    "security": {"tokenSecret": "t", "tlsSecret": "c", "seLinux": True},
    "networkPolicy": {"statusFrom": [{"namespaceSelector": {}}]},
    "monitoring": {"podMonitor": True, "alerts": True, "dashboard": True, "labels": {"a": "b"}},
    "reclaim": {"enabled": True, "apply": True, "extraArgs": ["--idle=2h"]},
    "rebalance": {"enabled": True, "apply": True},
}


@pytest.fixture(scope="module")
def old_source(tmp_path_factory):
    return unpack_first_release(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def old(old_source, tmp_path_factory):
    return install_first_release(old_source, tmp_path_factory.mktemp("site"))


@contextmanager
def mixed_cluster(tmp_path_factory, monkeypatch, agents, extender, steer=False):
    monkeypatch.setattr("tests.lab.machine.NUMAFIT", agents)
    monkeypatch.setattr("tests.lab.cluster.NUMAFIT", extender)
    with ControlPlane(tmp_path_factory.mktemp("lab")) as plane:
        cluster = Cluster(plane, steer=steer)
        cluster.add_machines(["a", "b", "c"], topology=STUDY, settings=STUDY_KUBELET)
        plane.start_controllers("replicaset")
        cluster.start()
        wait_for(lambda: [bool(node["free"]) for node in cluster.report()["nodes"]] == [True] * 3)
        yield cluster


def answer(program, *arguments):
    done = subprocess.run([*program, *arguments, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, (arguments, done.stdout, done.stderr)
    return json.loads(done.stdout)


def answers(program, cluster, commands):
    where = "--url", cluster.url, "--kubeconfig", cluster.plane.kubeconfig
    return {line: answer(program, *line.split(), *where) for line in commands}


def fill(cluster):
    """Pods that plans may move, one that they may not, and one that waits."""
    cluster.api.create(objects.replicated("ReplicaSet", objects.pod("web", 4), 3))
    cluster.run(objects.pod("alone", 20))
    wait_for(lambda: sum(map(objects.is_ready, cluster.api.pods().values())) == 4)
    cluster.api.create(objects.pod("waiting", 40, annotations={"numafit/require": "l3"}))
    wait_for(lambda: objects.why_pending(cluster.api.pod("waiting")))
    wait_for(lambda: cluster.report()["predictions"] == {"exact": 4, "wrong": 0})


def test_the_old_extender_with_new_agents_and_then_the_new_one(old, tmp_path_factory, monkeypatch):
    with mixed_cluster(tmp_path_factory, monkeypatch, agents=NUMAFIT, extender=old) as cluster:
        fill(cluster)
        released = answers(old, cluster, PLANS + VIEWS)

        def changed(program, commands):
            now = answers(program, cluster, commands)
            found = {line: changes(shape_of(released[line]), now[line]) for line in commands}
            return {line: paths for line, paths in found.items() if paths}

        assert changed(NUMAFIT, PLANS + VIEWS) == {}
        assert answer(NUMAFIT, "report", "--url", cluster.url)["nodes"] == 3
        saved = cluster.plane.work / "cluster.json"
        saved.write_text(json.dumps(cluster.report()))
        plans = [answer(each, "plan", "recover", "a", "--from", saved) for each in (old, NUMAFIT)]
        assert len(plans[0]["moves"]) == len(plans[1]["moves"])

        cluster.extender.kill()
        monkeypatch.setattr("tests.lab.cluster.NUMAFIT", NUMAFIT)
        cluster.start_extender()
        wait_for(lambda: all(node["free"] for node in cluster.report()["nodes"]))
        assert changed(old, PLANS) == changed(NUMAFIT, PLANS) == {}

        # An extender can show only the decisions that it has made itself.
        cluster.api.call("DELETE", "/apis/apps/v1/namespaces/default/replicasets/web")
        cluster.clear()
        fill(cluster)
        assert changed(old, VIEWS) == changed(NUMAFIT, VIEWS) == {}


def test_steering_with_old_agents(old, tmp_path_factory, monkeypatch):
    with mixed_cluster(tmp_path_factory, monkeypatch, old, NUMAFIT, steer=True) as cluster:
        wait_for(lambda: all(node["max_spacer"] for node in cluster.report()["nodes"]))
        pods = cluster.run(*(objects.pod(f"p{n}", 20) for n in range(6)))
        assert all(is_aligned(cluster, pod) for pod in pods)
        wait_for(lambda: not cluster.api.pods(SPACERS))
        wait_for(lambda: cluster.report()["predictions"] == {"exact": 6, "wrong": 0})
        for machine in cluster.machines.values():
            history = fetch_json(f"{machine.agent_url}/v1/placements")["placements"]
            assert "spacer" not in str(history)
        assert answer(old, "explain", "p0", "--url", cluster.url)["placement"]["aligned"]
        cluster.clear()

        tally = run_bursts(cluster, 5)  # with deletions, and none of its pods may get stuck
        assert (tally.placed, tally.rejected) == (40, 0)


def test_an_upgrade_that_reuses_every_old_value_on_each_old_platform(old_source, tmp_path):
    old_chart, commands = old_source / "daemonset/chart", build(command_names()).commands
    schema = json.loads((old_chart / "values.schema.json").read_text())
    (tmp_path / "values.json").write_text(json.dumps(EVERY_OLD_VALUE))
    with ControlPlane(tmp_path / "lab") as plane:
        for kind in ("PodMonitor", "PrometheusRule"):
            plane.api.create(
                objects.custom_resource_definition("monitoring.coreos.com", "v1", kind)
            )

        def helm(*arguments):
            command = [tool("helm"), *arguments, "-n", "numafit", "--kubeconfig", plane.kubeconfig]
            return subprocess.check_output(command, text=True)

        for platform in schema["properties"]["platform"]["enum"]:
            values = "-f", tmp_path / "values.json", f"--set=platform={platform}"
            helm("install", "numafit", old_chart, "--create-namespace", *values)
            helm("upgrade", "numafit", chart.CHART, "--reuse-values")
            documents = list(filter(None, yaml.safe_load_all(helm("get", "manifest", "numafit"))))
            for workload in (
                ("DaemonSet", "agent"),
                ("Deployment", "scheduler"),
                ("CronJob", "reclaim"),
                ("CronJob", "rebalance"),
            ):
                name, *flags = chart.pod_spec(documents, *workload)["containers"][0]["args"]
                assert commands[name].make_context(name, flags).params["token_file"]
            helm("rollback", "numafit")
            helm("uninstall", "numafit")
