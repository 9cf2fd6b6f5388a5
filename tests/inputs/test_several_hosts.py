import shutil
import tarfile
import tempfile

import pytest

from numafit.collectors import archive
from numafit.observe.workload import workload_of
from tests.support.hosts import Tree
from tests.support.inputs import INPUTS

TREES = INPUTS / "several-hosts/trees.tar.gz"
MUST_GATHER = INPUTS / "several-hosts/must-gather.tar.gz"


def placements(outcome):
    return [group["placements"] for group in outcome.json["groups"]]


@pytest.mark.parametrize("source", [TREES, MUST_GATHER])
def test_inspect_shows_every_host(numafit, source):
    hosts = numafit("inspect", source, "--json").json["hosts"]
    assert [host["name"] for host in hosts] == ["worker-1", "worker-2"]
    assert numafit("inspect", source / "worker-2", "--json").json == hosts[1]
    out = numafit("inspect", source).out
    assert out.index("worker-1") < out.index("worker-2")


def test_compare_counts_every_host(numafit, tmp_path):
    assert placements(numafit("compare", TREES, "--json")) == [2]
    (tmp_path / "saved").write_text(numafit("inspect", TREES, "--json").out)
    assert placements(numafit("compare", tmp_path / "saved", "--json")) == [2]


def test_a_command_for_one_machine_asks_which(numafit, tmp_path):
    for command in (("score", MUST_GATHER, "0-1"), ("inspect", MUST_GATHER, "--svg", tmp_path)):
        refusal = numafit(*command).refusal
        assert f"several hosts (worker-1, worker-2); name one, as in {MUST_GATHER}/w" in refusal
    assert numafit("score", MUST_GATHER / "worker-1", "0-1", "--json").json["aligned"]
    assert "no host named worker-9" in numafit("score", MUST_GATHER / "worker-9", "0").refusal


def test_a_folder_of_trees_and_archives(numafit, tmp_path):
    for name, cpus in (("a", "4-7"), ("b", "6-9")):
        Tree(tmp_path / name / "root").kubelet().add_pod(f"db-{ord(name)}", cpus)
    shutil.make_archive(tmp_path / "b/root", "gztar", tmp_path / "b/root")
    shutil.rmtree(tmp_path / "b/root")
    (tmp_path / "b/logs").mkdir()
    shutil.make_archive(tmp_path / "b/logs", "gztar", tmp_path / "b/logs")
    assert placements(numafit("compare", tmp_path, "--json")) == [2]
    assert numafit("inspect", tmp_path, "--pod", "db-98", "--json").json["name"] == "db-98"
    assert f"as in {tmp_path}/a/root" in numafit("score", tmp_path, "0").refusal


def test_no_temporary_folder(numafit, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert "cannot be unpacked" in numafit("inspect", TREES).refusal
    assert "no CPUs" in numafit("inspect", tmp_path).refusal


def test_archives_within_an_archive_share_its_limits(numafit, monkeypatch):
    with (
        tarfile.open(MUST_GATHER) as outer,
        tarfile.open(fileobj=outer.extractfile(outer.next())) as inner,
    ):
        entries = len(inner.getnames())
    monkeypatch.setattr(archive, "MAX_ENTRIES", entries + 10)
    assert "entries" in numafit("inspect", MUST_GATHER).refusal


def test_the_pods_of_a_jobset_are_one_workload(numafit):
    (group,) = numafit("compare", INPUTS / "operators/jobset-node.tar.gz", "--json").json["groups"]
    assert (group["workload"], group["placements"]) == ("solver-ranks", 4)
    assert workload_of("etl-2024-3-x7k2p") == "etl-2024"
