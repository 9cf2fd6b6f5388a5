"""The owners that the extender leaves with an agent's history."""

import json
import urllib.error
import urllib.request

import pytest

from tests.support.programs import fetch_json, running_agent, wait_for


def put(agent, body):
    request = urllib.request.Request(f"{agent.url}/v1/owners", body.encode(), method="PUT")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request) as reply:
        return json.load(reply)["stored"]


def test_an_owner_outlasts_its_pod_and_the_agent(tree, tmp_path):
    uid, owner = tree.kubelet().add_pod("monday", "1-4"), {"workload": "solver", "run": "7"}
    with running_agent(tree.root, "--state-dir", tmp_path) as agent:
        assert put(agent, json.dumps({uid: owner, uid[:8]: owner})) == [uid]
        assert put(agent, json.dumps({uid: {"workload": "other"}})) == [uid]
        for body, status in (("[1]", 400), (json.dumps({uid: {"workload": "x" * 300}}), 400)):
            with pytest.raises(urllib.error.HTTPError, match=str(status)):
                put(agent, body)
        tree.remove_pod(uid)
        wait_for(lambda: fetch_json(f"{agent.url}/v1/placements")["placements"][0]["ended"])
    with running_agent(tree.root, "--state-dir", tmp_path) as agent:
        (placement,) = fetch_json(f"{agent.url}/v1/placements")["placements"]
    assert (placement["workload"], placement["owner"]) == ("monday", owner)
