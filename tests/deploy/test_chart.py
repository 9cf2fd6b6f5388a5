import subprocess

import pytest
import yaml

from numafit.cli.main import build, command_names
from tests.lab import chart
from tests.support.programs import tool

SECURE = chart.EVERYTHING | {
    "security": {"tokenSecret": "t", "tlsSecret": "c"},
    "agent": {"pushUrl": "http://sink.example", "processDetail": True},
    "monitoring": {
        "podMonitor": True,
        "alerts": True,
        "dashboard": True,
        "labels": {"release": "kps"},
    },
}


def agent(values=None, **options):
    spec = chart.pod_spec(chart.render(values, **options), "DaemonSet", "agent")
    return spec, spec["containers"][0]


def mounts(container):
    return {mount["mountPath"]: mount for mount in container["volumeMounts"]}


def test_helm_lint(tmp_path):
    (tmp_path / "values.yaml").write_text(yaml.dump(SECURE))
    done = subprocess.run(
        [tool("helm"), "lint", "--strict", chart.CHART, "-f", tmp_path / "values.yaml"]
    )
    assert done.returncode == 0


def test_the_agent_has_the_least_privilege():
    spec, container = agent()
    context = container["securityContext"]
    assert (spec["hostPID"], spec["automountServiceAccountToken"]) == (False, False)
    assert (context["capabilities"], context["readOnlyRootFilesystem"]) == ({"drop": ["ALL"]}, True)
    assert "privileged" not in context
    assert [path for path, mount in mounts(container).items() if not mount.get("readOnly")] == [
        "/state"
    ]
    assert {mounts(container)[f"/host/var/lib/kubelet/{n}"]["name"] for n in ("pods", "pki")} == {
        "empty"
    }
    assert "/host/proc" not in mounts(container)
    assert not [document for document in chart.render() if "Role" in document["kind"]]


def test_platforms():
    on_gke = mounts(agent(version="v1.33.5-gke.100")[1])
    assert {
        "/host/home/kubernetes/kubelet-config.yaml",
        "/host/var/lib/kubelet/kubeconfig",
    } <= on_gke.keys()
    assert agent({"platform": "openshift"})[1]["securityContext"]["seLinuxOptions"] == {
        "type": "spc_t"
    }
    assert "/host/data/kubelet/pods" in mounts(agent({"kubelet": {"root": "/data/kubelet/"}})[1])
    for platform in yaml.safe_load((chart.CHART / "files/platforms.yaml").read_text()):
        spec, container = agent({"platform": platform})
        assert {mount["name"] for mount in container["volumeMounts"]} == {
            v["name"] for v in spec["volumes"]
        }


def test_the_scheduler_has_the_clusters_version():
    documents = chart.render(chart.EVERYTHING, version="v1.32.7-eks-123")
    assert chart.pod_spec(documents, "Deployment", "scheduler")["containers"][1]["image"].endswith(
        ":v1.32.7"
    )


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("DaemonSet", "agent"),
        ("Deployment", "scheduler"),
        ("CronJob", "reclaim"),
        ("CronJob", "rebalance"),
    ],
)
def test_every_container_has_flags_that_exist_and_the_token(kind, name):
    container = chart.pod_spec(chart.render(SECURE), kind, name)["containers"][0]
    command, *arguments = container["args"]
    given = build(command_names()).commands[command].make_context(command, arguments).params
    assert str(given["token_file"]).startswith(tuple(mounts(container)))


def test_upkeep_can_only_read_unless_it_applies():
    documents = chart.render(
        chart.EVERYTHING | {name: {"enabled": True} for name in ("reclaim", "rebalance")}
    )
    (role,) = (
        d
        for d in documents
        if d["kind"] == "ClusterRole" and d["metadata"]["name"].endswith("upkeep")
    )
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"get", "list"}
    assert "--apply" not in str(documents)


def test_monitoring_objects():
    documents = chart.render(SECURE)
    monitor = chart.find(documents, "PodMonitor", "pods")
    assert monitor["spec"]["podMetricsEndpoints"][0]["honorLabels"] is True
    labels = chart.find(documents, "ConfigMap", "dashboard")["metadata"]["labels"]
    assert (labels["release"], labels["grafana_dashboard"]) == ("kps", "1")


def test_a_mistyped_value_is_refused():
    with pytest.raises(ValueError, match="enabeld"):
        chart.render({"scheduler": {"enabeld": True}})
