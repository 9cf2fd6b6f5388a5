"""Public machine descriptions, against hwloc's own answers."""

import json
import re

import pytest

from tests.support.inputs import CORPUS, needs_corpus

pytestmark = needs_corpus

FILES = sorted(p for p in CORPUS.rglob("*") if re.search(r"\.(xml|tar\.\w+)$", p.name))
MEMORYLESS = {"1": "16-23,48-55", "3": "24-31,56-63"}
# Where hwloc departs from the input: the NUMA nodes that the input itself lists.
NODES = {
    "threadripper-memoryless": MEMORYLESS,
    "knl-flat-mcdram": {"1": ""},
    "power9-gpu-nodes": {str(node): "" for node in range(250, 256)},
    "xeon-snc-memory-only-nodes": {str(node): "" for node in range(4, 8)},
    "memory-tiers": {str(node): "" for node in (4, 6, 8, 9)},
    "firmware-duplicate-nodes": {str(node): "0-7" for node in range(8)},
}


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(CORPUS)))
def test_topology(numafit, path):
    name = re.sub(r"\.(xml|tar\.\w+)$", "", path.name)
    outcome = numafit("inspect", path, "--json")
    if name == "aws-c5n-no-pu-objects":
        assert "no PU objects" in outcome.refusal
        return
    expected = json.loads(path.with_name(f"{name}.expected.json").read_text())
    expected["numa_nodes"] |= NODES.get(name, {})
    if name == "bulldozer-compute-units":
        expected["cores"] = [f"{cpu}-{cpu + 1}" for cpu in range(0, 64, 2)]
    if path.suffix != ".xml":
        expected["allowed_cpus"] = expected["cpus"]  # sysfs does not say who captured it
    assert outcome.json["topology"] == expected
    if path.suffix == ".xml":
        assert max(map(len, numafit("inspect", path).out.splitlines())) <= 80


def test_the_study(numafit):
    for path in sorted((CORPUS / "seed/data/multi").glob("*/machine.xml")):
        crosses = path.parent.name.startswith("flux-sample-3")
        cpus = "21-40" if crosses else "1-20"
        node = numafit("inspect", path, "--json").json
        assert node["topology"]["allowed_cpus"] == cpus
        assert "unseen" in node["warnings"][0]
        for machine in (path, CORPUS / "seed/data/1-1/0/machine.xml"):
            result = numafit("score", machine, cpus, "--json").json
            l3 = {"counts": [3, 4, 4, 4, 4, 1], "spanned": 6, "minimum": 5, "fragmentation": 0.1}
            assert result["l3"] == l3
            assert result["numa"]["counts"] == ([7, 13] if crosses else [20])
            assert result["numa"]["fragmentation"] == (0.4789 if crosses else 0)


def test_the_study_as_one_group(numafit):
    report = numafit("compare", CORPUS / "seed/data/multi", "--json").json
    (group,) = report["groups"]
    assert (group["placements"], group["variability"]) == (5, 0.4)
    assert group["worst"]["pod"] == "flux-sample-3"
    assert [node["pods"] for node in report["shared_nodes"]] == [["flux-sample-0", "flux-sample-3"]]
