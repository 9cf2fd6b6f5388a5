import csv
import json
import sys

import pytest

from numafit.machine.topology import regular_topology
from tests.support.cgroups import A, scope
from tests.support.hosts import Tree
from tests.support.inputs import CAPTURES, capture

REPEATS = "".join(
    f"# run {run}\n" + "".join("21-40\n" if pod == split else "1-20\n" for pod in range(5)) + "\n"
    for run, split in enumerate([4, 3, 4, 4], 1)
)


@pytest.fixture
def compare(numafit, tmp_path):
    machine = Tree(tmp_path / "study", regular_topology(2, 1, 7, 4, 1)).root

    def run(text, *flags):
        (tmp_path / "pasted").write_bytes(text if isinstance(text, bytes) else text.encode())
        return numafit("compare", tmp_path / "pasted", "--machine", machine, *flags)

    return run


def figures(outcome):
    (group,) = outcome.json["groups"]
    keys = ("placements", "distinct_cpusets", "variability", "run_variability", "split_ratio")
    return [group[key] for key in keys], [run["placements"] for run in group["runs"]]


def test_the_four_repeats_of_the_study(compare):
    assert figures(compare(REPEATS, "--json")) == ([20, 2, 0.3368, 0, 1], [5] * 4)
    out = compare(REPEATS).out
    assert "20 placements, 2 shapes" in out
    assert "4+4+4+1 | 4+3  split      4  ███\n" in out
    assert "worst: 21-40" in out


@pytest.mark.parametrize(
    "noise",
    [
        "$ kubectl exec flux-0 -- cat /sys/fs/cgroup/cpuset.cpus",
        "root@flux-sample-0:/# cat cpuset.cpus",
        "(env) me@laptop:~/study$ ./collect.sh",
        "[root@node /]# numactl -s",
        "me@laptop study % ./collect.sh",
        "# cat /sys/fs/cgroup/cpuset.cpus",
        r"PS C:\Users\me> kubectl get pods",
        "pod/flux-sample-0-4pmkm",
    ],
)
def test_noise_between_the_lists_changes_nothing(compare, noise):
    text = REPEATS.replace("1-20\n", f"{noise}\n1-20\n").replace("\n", "\r\n")
    assert figures(compare(text.encode("utf-8-sig"), "--json")) == figures(
        compare(REPEATS, "--json")
    )


def test_errors_name_the_file_and_line(compare, numafit, tmp_path):
    assert "pasted: line 3: '1-2o' is not a CPU list" in compare("1-20\n\n1-2o\n").refusal
    assert "pasted: line 2: the machine has no CPU 99" in compare("1\n99\n").refusal
    assert (
        "pasted: line 1: bare CPU lists need --machine"
        in numafit("compare", tmp_path / "pasted").refusal
    )
    assert "pasted: line 2: cut or damaged JSON" in compare('{"a": 1}\n{"id": 5, "ty').refusal
    assert "holds no placements" in compare("# nothing\n").refusal


def test_self_output_in_a_folder_and_in_logs(numafit, tree, tmp_path):
    tree.write({"proc/self/cgroup": f"0::/{scope(A)}"})
    folder, logs = tmp_path / "results", ""
    folder.mkdir()
    (folder / "notes.txt").write_text("1-20\nnot ours")
    for number, (cpus, run) in enumerate([("0-3", "1"), ("4-7", "1"), ("0-3", "2"), ("6-9", "2")]):
        tree.container(scope(A), cpus)
        labels = (
            "--pod-name",
            f"p{number}",
            "--node-name",
            "n",
            "--run",
            run,
            "--workload",
            "=1+1",
        )
        out = numafit(
            "self", "--json", "--host-root", tree.root, *labels, "--", sys.executable, "-c", ""
        ).out
        (folder / f"{number}.out").write_text(json.dumps(json.loads(out), indent=1))
        logs += f"[pod/p{number}/c] starting\n[pod/p{number}/c] {out}"
    (tmp_path / "logs").write_text(logs)
    report = numafit("compare", folder, "--json").json
    assert report == numafit("compare", tmp_path / "logs", "--json").json
    (group,) = report["groups"]
    assert (group["variability"], group["run_variability"], group["runs"][1]["worst"]["pod"]) == (
        0.5,
        1,
        "p3",
    )
    assert group["runs"][0]["seconds"] > 0
    assert "p0, p1 shared node n in run 1" in numafit("compare", folder).out
    row = next(csv.DictReader(numafit("compare", folder, "--csv").out.splitlines()))
    assert (row["workload"], row["worst_cpus"], row["size"]) == ("'=1+1", "'6-9", "4")


def test_a_failing_command_gives_its_status(numafit):
    outcome = numafit("self", "--json", "--", sys.executable, "-c", "exit(3)")
    assert (outcome.status, json.loads(outcome.out)["exit_status"]) == (3, 3)


def test_a_placement_in_two_captures_counts_once(numafit):
    groups = numafit("compare", capture("v2-systemd-t0"), capture("v2-systemd-t2"), "--json").json[
        "groups"
    ]
    counts = {group["workload"]: group["placements"] for group in groups}
    assert (counts["cache"], counts["db"]) == (1, 2)


def test_restricted_xml(numafit):
    report = numafit("compare", CAPTURES / "v2-systemd-t0/lstopo-in-container.xml", "--json").json
    assert report["groups"][0]["shapes"][0]["shape"] == "2+2"
