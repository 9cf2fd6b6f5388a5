import json

import pytest
import yaml

from tests.lab import objects
from tests.lab.machine import STUDY
from tests.support.hosts import Tree
from tests.support.inputs import capture
from tests.support.programs import PROJECT


@pytest.fixture
def predict(numafit, tmp_path):
    machine = Tree(tmp_path / "study", STUDY).root

    def run(*flags, manifest=None):
        if manifest is not None:
            (tmp_path / "pod.yaml").write_text(manifest)
            flags += ("--pod", tmp_path / "pod.yaml")
        return numafit("predict", machine, *flags)

    return run


def cpus(outcome):
    return {name: held and held["cpus"] for name, held in outcome.json["containers"].items()}


def test_the_two_pods_of_the_study(predict):
    flags = ("--cpus", 20, "--reserved-cpus", 0, "--json")
    assert cpus(predict(*flags)) == {"app": "1-20"}
    assert cpus(predict(*flags, "--taken", "1-20")) == {"app": "21-40"}
    assert cpus(predict(*flags, "--taken", "1-20", "--topology-manager-policy", "restricted")) == {
        "app": "28-47"
    }
    assert cpus(
        predict(*flags, "--cpu-manager-policy-options", "prefer-align-cpus-by-uncorecache")
    ) == {"app": "4-23"}


def test_what_is_assumed_or_unknown_makes_it_approximate(predict):
    assert "taken to be 0" in predict("--cpus", 4).err
    result = predict(
        "--cpus",
        4,
        "--kube-reserved-cpu",
        "1100m",
        "--cpu-manager-policy-options",
        "novel",
        "--json",
    )
    assert (cpus(result), result.json["approximate"]) == (
        {"app": "2-5"},
        ["the kubelet option novel is unknown"],
    )


def test_captures_foretell_what_their_kubelet_did(numafit):
    def at(name, *flags):
        return numafit("predict", capture(name), *flags, "--json")

    assert cpus(at("v2-systemd-t0", "--cpus", 4, "--empty")) == {"app": "2-5"}
    refused = at("v2-cgroupfs-aligned", "--cpus", 10).json
    assert (refused["rejected"], refused["approximate"]) == (
        "TopologyAffinityError",
        [],
    )


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job"])
@pytest.mark.parametrize(
    "dump", [json.dumps, lambda document: "kind: Service\n---\n" + yaml.dump(document)]
)
def test_workloads_with_init_containers_and_sidecars(predict, kind, dump):
    pod = objects.pod("p", "2000m")
    app = pod["spec"]["containers"][0]
    pod["spec"]["initContainers"] = [
        app | {"name": "init"},
        app | {"name": "side", "restartPolicy": "Always"},
    ]
    pod["spec"]["containers"].append(
        {"name": "log", "resources": {"limits": {"cpu": 0.1, "memory": "1M"}}}
    )
    outcome = predict("--json", manifest=dump(objects.replicated(kind, pod)))
    assert cpus(outcome) == {"init": "1-2", "side": "1-2", "app": "3-4", "log": None}
    assert outcome.json["not_pinned"] == {"log": "100m is not a whole number of CPUs"}


def test_it_says_why_a_pod_would_not_be_pinned(predict):
    manifest = "kind: Pod\nspec: {containers: [{name: app, resources: {limits: {cpu: 4}}}]}"
    assert "not Guaranteed: app has no memory limit" in predict(manifest=manifest).out


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("kind: Service", "no workload"),
        ("kind: Pod\nspec: [", "line 2"),
        ("kind: Job\nspec: {}", "spec.template.spec must be a mapping"),
        (
            "kind: Pod\nspec: {containers: [{name: a, resources: {limits: {cpu: lots}}}]}",
            "containers[0].resources.limits.cpu",
        ),
    ],
)
def test_bad_manifests(predict, manifest, cause):
    assert cause in predict(manifest=manifest).refusal


def test_bad_flags(predict):
    assert "one of --cpus and --pod" in predict().refusal
    assert "no CPU 99" in predict("--cpus", 1, "--reserved-cpus", 99).refusal
    old = (
        "--kubelet-version",
        "1.31",
        "--cpu-manager-policy-options",
        "prefer-align-cpus-by-uncorecache",
    )
    assert "needs kubelet 1.32" in predict("--cpus", 1, *old).refusal


def test_with_steering(numafit):
    arguments = "predict", PROJECT / "docs/examples/c2d.xml", "--cpus", 20, "--reserved-cpus", 0
    plain, steered = (numafit(*arguments, "--json", *more).json for more in ((), ["--steer"]))
    assert (plain["placement"]["cpus"], plain["spacers"]) == ("1-20", [])
    assert (steered["placement"]["cpus"], steered["spacers"]) == ("4-23", [3])
    assert numafit(*arguments, "--steer").out.startswith("With a spacer of 3 CPUs:\n")


def test_one_cpu_is_singular(numafit):
    machine = PROJECT / "docs/examples/c2d.xml"
    full = numafit("predict", machine, "--cpus", 1, "--reserved-cpus", 0, "--taken", "1-55")
    assert "it needs 1 CPU and 0 are free" in full.out
    assert "3 (1 CPU) is aligned" in numafit("score", machine, 3).out


def test_an_aligned_pod_needs_no_spacer(numafit):
    predict = "predict", PROJECT / "docs/examples/c2d.xml", "--reserved-cpus", 0, "--steer"
    assert numafit(*predict, "--cpus", 3).out.startswith("No spacer is needed")
    split = numafit(*predict, "--cpus", 20, "--max-spacer-cpus", 1)
    assert split.out.startswith("No spacer would help")
