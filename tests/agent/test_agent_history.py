"""The history, through real agents."""

import asyncio
import json
import random
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from numafit.agent.history import History
from numafit.agent.push import Pusher
from numafit.agent.retention import Retention
from tests.support.inputs import capture
from tests.support.nodes import node_with
from tests.support.programs import fetch, fetch_json, running_agent, wait_for


def everything(agent, key, limit=1000):
    items, after = [], 0
    while after is not None:
        page = fetch_json(f"{agent.url}/v1/{key}?after={after}&limit={limit}")
        items, after = items + page[key], page["next"]
    return items


def test_the_captures_in_turn(numafit, tmp_path):
    seen, story = 0, []
    for moment in ("t0", "t1", "t1", "t2"):
        with running_agent(capture(f"v2-systemd-{moment}"), "--state-dir", tmp_path) as agent:
            events = everything(agent, "events", limit=7)
            new, seen = events[seen:], len(events)
            story.append(
                [sorted(e["pod"] for e in new if e["type"] == t) for t in ("placed", "ended")]
            )
            groups = fetch_json(f"{agent.url}/v1/variability")["groups"]
            metrics = fetch(f"{agent.url}/metrics").decode()
            from_url = numafit("compare", agent.url, "--json").json["groups"]
    assert (len(story[0][0]), story[0][1]) == (8, [])
    assert story[1:] == [
        [["train-0"], ["db-0", "idle-0"]],
        [[], []],
        [["db-0", "infer-0"], ["transcode-0"]],
    ]
    (db,) = (group for group in groups if group["workload"] == "db")
    assert (len(db["shapes"]), db["variability"], db["split_ratio"]) == (2, 1, 0.5)
    assert (
        'variability_ratio{container="postgres",namespace="shop",size="4",workload="db"} 1.0'
        in metrics
    )
    assert db in from_url
    (tmp_path / "saved").write_text("\n".join(map(json.dumps, events * 2)))
    assert numafit("compare", tmp_path / "saved", "--json").json["groups"] == from_url


def test_50_kills_under_churn_lose_and_double_nothing(tree, tmp_path):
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
        for _ in range(50):
            with running_agent(tree.root, *flags, stderr=subprocess.DEVNULL) as agent:
                threading.Timer(rng.uniform(0.02, 0.3), agent.kill).start()
                watch(agent)
    finally:
        stop.set()
        churner.join()
    with running_agent(tree.root, *flags) as agent:
        events, placements = everything(agent, "events"), everything(agent, "placements")
    assert len(shown_placements) > 50
    assert [event for event in events if event["id"] in shown_events] == list(shown_events.values())
    assert shown_placements.items() <= {p["id"]: p["pod_uid"] for p in placements}.items()
    assert len({p["pod_uid"] for p in placements}) == len(placements)
    for kind, count in (
        ("placed", len(placements)),
        ("ended", sum(bool(p["ended"]) for p in placements)),
    ):
        uids = [event["pod_uid"] for event in events if event["type"] == kind]
        assert len(uids) == len(set(uids)) == count


@contextmanager
def receiver(script):
    """Answers with the script's statuses, where None is a stall, and then with 204."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["events"]
            status = script.pop(0) if script else 204
            if status is None:
                return time.sleep(1)
            if status == 204:
                received.extend(event["id"] for event in events)
            self.send_response(status)
            return self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/in", received
        server.shutdown()


def test_a_receiver_that_fails_and_stalls_gets_every_event_in_order():
    history = History(None, Retention())
    with receiver([500, None, 204, 302, 429]) as (url, received):
        pusher = Pusher(history, url, timeout=0.5)
        loop = asyncio.new_event_loop()
        pushing = loop.create_task(pusher.run())
        thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([pushing])])
        thread.start()
        for number in range(300):
            history.record(node_with({f"p{number}": "4-7"}))
            stored = history.submit(lambda store: store.documents("events", 0, 9999)).result()
        wait_for(lambda: len(set(received)) == 599)
        loop.call_soon_threadsafe(pushing.cancel)
        thread.join()
        loop.close()
    assert list(dict.fromkeys(received)) == [id for id, _ in stored]
    assert pusher.failures >= 4


def test_pushing_resumes_after_a_restart_and_events_are_printed(tree, tmp_path):
    tree.kubelet().add_pod("first", "4-7")
    script = [503] * 1000
    with receiver(script) as (url, received):
        flags = ("--state-dir", tmp_path / "state", "--push-url", url, "--print-events")
        with running_agent(tree.root, *flags, stdout=subprocess.PIPE) as agent:
            assert json.loads(agent.stdout.readline())["pod"] == "first"
            wait_for(lambda: len(script) < 1000)
        script.clear()
        tree.add_pod("second", "8-11")
        with running_agent(tree.root, *flags) as agent:
            wait_for(lambda: len(received) == 2)
            assert received == [event["id"] for event in everything(agent, "events")]


def test_an_unusable_state_dir_stops_neither_inspection_nor_metrics(tree, tmp_path):
    tree.kubelet().add_pod("p", "4-7")
    (tmp_path / "file").touch()
    with running_agent(tree.root, "--state-dir", tmp_path / "file") as agent:
        assert "degraded" in fetch_json(f"{agent.url}/v1/placements")["warnings"][0]
        assert b"numafit_history_degraded 1.0" in fetch(f"{agent.url}/metrics")
        assert len(fetch_json(f"{agent.url}/v1/node")["pods"]) == 1
