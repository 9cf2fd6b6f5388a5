"""What release 0.1.0 wrote still opens whole.

Its agent wrote the store over the captures t0, t1 and t2, `capture` saved t2, and its benchmark
generated the scenario. `its-answers.json.gz` is what that release itself then said of them.
"""

import gzip
import json

from numafit.agent.store_file import FILE_NAME
from numafit.clients.agent_replies import StateReader
from numafit.machine.cpuset import CpuSet
from numafit.render.json import encode
from tests.support.programs import FIXTURES, fetch_json, running_agent

WRITTEN = FIXTURES / "release-0.1.0"
ANSWERS = json.loads(gzip.decompress((WRITTEN / "its-answers.json.gz").read_bytes()))


def without_new_keys(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_new_keys(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_keys, now, then))
    return now


def test_its_history_store(tmp_path):
    store = gzip.decompress((WRITTEN / "history.sqlite.gz").read_bytes())
    (tmp_path / FILE_NAME).write_bytes(store)
    with running_agent(WRITTEN / "capture.tar.gz", "--state-dir", tmp_path) as agent:
        for key, route in {
            "placements": "placements",
            "events": "events",
            "groups": "variability",
        }.items():
            page, then = fetch_json(f"{agent.url}/v1/{route}"), ANSWERS["history"][key]
            assert (without_new_keys(page[key], then), page["warnings"]) == (then, [])


def test_its_capture(numafit):
    node = numafit("inspect", WRITTEN / "capture.tar.gz", "--json").json
    assert without_new_keys(node, ANSWERS["inspect"]) == ANSWERS["inspect"]


def test_its_scenario(numafit):
    """The rule may choose other nodes now, but for the same pods of the same sizes."""
    now, then = numafit("simulate", WRITTEN / "scenario.json", "--json").json, ANSWERS["simulate"]
    assert now["summary"].keys() >= then["summary"].keys()
    sizes = [
        {p["pod"]: len(CpuSet.parse(p["cpus"])) for p in run["placements"]} for run in (now, then)
    ]
    assert sizes[0] == sizes[1]
    assert len(sizes[0]) == 60


def test_its_agents_state():
    state = json.loads(encode(StateReader().read(json.dumps(ANSWERS["state"]).encode())))
    assert without_new_keys(state, ANSWERS["state"]) == ANSWERS["state"]


def test_its_warnings_have_no_codes(numafit, tmp_path):
    (tmp_path / "node.json").write_text(json.dumps(ANSWERS["inspect"] | {"warnings": ["a", "b"]}))
    node = numafit("inspect", tmp_path / "node.json", "--json").json
    assert (node["warnings"], node["warning_codes"]) == (["a", "b"], ["unknown", "unknown"])
