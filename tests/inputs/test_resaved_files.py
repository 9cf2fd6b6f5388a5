"""Every reader gives the same answer for a file that an editor, a shell or a browser has saved."""

import json

import pytest

from numafit.inputs.token import read_token
from tests.support.inputs import INPUTS, MACHINE
from tests.support.programs import FIXTURES

SAVED = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").rstrip("\n").encode(),
    "web page": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "chat": lambda text: f"```text\n{text}\n```\n\n".encode(),
}
COMPARE = ("compare", "--machine", MACHINE)
READERS = {
    "hwloc XML": (INPUTS / "xml-devices.xml", ("inspect",)),
    "lscpu": (INPUTS / "tables/lscpu-e.txt", ("inspect",)),
    "numactl": (INPUTS / "tables/numactl-H.txt", ("inspect",)),
    "pasted": (INPUTS / "pastes/numactl-show.txt", COMPARE),
    "state": (INPUTS / "pastes/state.txt", COMPARE),
    "manifest": (
        INPUTS / "operators/chart-custom.yaml",
        ("predict", MACHINE, "--reserved-cpus", 0, "--pod"),
    ),
    "scenario": (FIXTURES / "scenarios/load/scenario.yaml", ("simulate",)),
    "trace": (INPUTS / "hybrid/trace.jsonl", ("replay",)),
}


def assert_same_however_saved(read, path, text):
    path.write_text(text)
    expected = read(path)
    for way, save in SAVED.items():
        path.write_bytes(save(text))
        assert read(path) == expected, way


@pytest.mark.parametrize("reader", READERS)
def test_sample_files(numafit, tmp_path, reader):
    sample, command = READERS[reader]
    assert_same_however_saved(
        lambda path: numafit(*command, path, "--json").json, tmp_path / "in", sample.read_text()
    )


@pytest.mark.parametrize("command", ["inspect", "compare"])
def test_a_saved_node(numafit, tree, tmp_path, command):
    tree.kubelet().add_pod("db-0", "6-9")
    saved = numafit("inspect", tree.root, "--json").out
    assert_same_however_saved(
        lambda path: numafit(command, path, "--json").json, tmp_path / "in", saved
    )


def test_kubelets_configuration(numafit, tree, tmp_path):
    def reserved(path):
        return numafit("inspect", tree.root, "--kubelet-config", path, "--json").json[
            "reserved_cpus"
        ]

    config = "cpuManagerPolicy: static\nkubeReserved:\n  cpu: 1500m\n"
    assert_same_however_saved(reserved, tmp_path / "in", config)
    assert reserved(tmp_path / "in") == "0-1"


def test_a_token(tmp_path):
    assert_same_however_saved(read_token, tmp_path / "in", "s3cret\n")
    assert read_token(tmp_path / "in") == "s3cret"


def test_files_joined_by_cat_and_labels_that_look_alike(numafit, tmp_path):
    result = numafit("score", MACHINE, "1-4", "--json").json
    lines = (
        json.dumps(result | {"workload": name}, ensure_ascii=False)
        for name in ("zo\xeb", "zoe\N{COMBINING DIAERESIS} ")
    )
    (tmp_path / "in").write_bytes(b"".join(f"{line}\n".encode("utf-8-sig") for line in lines))
    (group,) = numafit("compare", tmp_path / "in", "--json").json["groups"]
    assert group["placements"] == 2


def test_a_table_through_a_spreadsheet(numafit, tmp_path):
    rows = [
        line.split(",") for line in (INPUTS / "tables/lscpu-p.txt").read_text().splitlines()[3:]
    ]
    (tmp_path / "in").write_text("\n".join(",".join(f'"{c}"' for c in [*row, "x"]) for row in rows))
    expected = numafit("inspect", MACHINE, "--json").json["topology"]
    assert numafit("inspect", tmp_path / "in", "--json").json["topology"] == expected
