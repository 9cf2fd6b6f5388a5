"""Trials of an agent under pods that come and go: brief in CI, and at length in tests/long."""

import random
import subprocess
import threading
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

from tests.support.programs import fetch, fetch_json, resident_bytes, running_agent, wait_for


def everything(agent, key, limit=1000):
    items, after = [], 0
    while after is not None:
        page = fetch_json(f"{agent.url}/v1/{key}?after={after}&limit={limit}")
        items, after = items + page[key], page["next"]
    return items


def pass_pods_through(tree, tmp_path, rounds):
    """A hundred in each round."""
    tree.kubelet()

    def pod_count():
        return len(fetch_json(f"{agent.url}/v1/node")["pods"])

    def watch_count():
        descriptors = Path(f"/proc/{agent.pid}/fdinfo").iterdir()
        return sum(path.read_text().count("inotify wd") for path in descriptors)

    def churn(rounds):
        for _ in range(rounds):
            uids = [tree.add_pod(f"job-{n}", str(n) if 0 < n < 16 else None) for n in range(100)]
            wait_for(lambda: pod_count() == 100)
            assert b'pod="job-99"' in fetch(f"{agent.url}/metrics")
            for uid in uids:
                tree.remove_pod(uid)
            wait_for(lambda: pod_count() == 0)
        assert b'pod="' not in fetch(f"{agent.url}/metrics")
        return resident_bytes(agent.pid)

    with running_agent(tree.root, "--state-dir", tmp_path / "state") as agent:
        before = churn(1)
        assert churn(rounds - 1) <= before * 1.1
        wait_for(lambda: watch_count() < 10)


def kill_under_churn(tree, tmp_path, kills):
    rng, stop = random.Random(1), threading.Event()
    tree.kubelet()

    def churn():
        pods = {}
        while not stop.wait(0.02):
            cpu = rng.randrange(1, 16)
            if cpu in pods:
                tree.remove_pod(pods.pop(cpu))
            else:
                pods[cpu] = tree.add_pod(f"job-{cpu}", str(cpu))

    def watch(agent):
        with suppress(OSError, HTTPException):
            while True:
                after = max(shown_events, default=0)
                shown_events.update(
                    (e["id"], e)
                    for e in fetch_json(f"{agent.url}/v1/events?after={after}")["events"]
                )
                shown_placements.update(
                    (p["id"], p["pod_uid"]) for p in everything(agent, "placements")
                )

    shown_events, shown_placements = {}, {}
    flags = ("--state-dir", tmp_path / "state", "--keep-at-most", "disabled")
    (churner := threading.Thread(target=churn)).start()
    try:
        for _ in range(kills):
            with running_agent(tree.root, *flags, stderr=subprocess.DEVNULL) as agent:
                threading.Timer(rng.uniform(0.02, 0.3), agent.kill).start()
                watch(agent)
    finally:
        stop.set()
        churner.join()
    with running_agent(tree.root, *flags) as agent:
        events, placements = everything(agent, "events"), everything(agent, "placements")
    assert len(shown_placements) > kills
    assert [event for event in events if event["id"] in shown_events] == list(shown_events.values())
    assert shown_placements.items() <= {p["id"]: p["pod_uid"] for p in placements}.items()
    assert len({p["pod_uid"] for p in placements}) == len(placements)
    for kind, count in (
        ("placed", len(placements)),
        ("ended", sum(bool(p["ended"]) for p in placements)),
    ):
        uids = [event["pod_uid"] for event in events if event["type"] == kind]
        assert len(uids) == len(set(uids)) == count
