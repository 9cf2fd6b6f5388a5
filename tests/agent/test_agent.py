"""The agent as a process."""

import base64
import json
import os
import re
import ssl
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.churn import pass_pods_through
from tests.support.hosts import write
from tests.support.inputs import CAPTURES, capture
from tests.support.programs import (
    FIXTURES,
    NUMAFIT,
    fetch,
    fetch_json,
    free_port,
    running,
    running_agent,
    running_prometheus,
    status_of,
    tool,
    wait_for,
)

T0 = capture("v2-systemd-t0")
GOLDEN = FIXTURES / "agent-metrics.golden.txt"
VOLATILE = re.compile(
    r"^(numafit_(snapshot_age_seconds|scan_duration_seconds|history_size_bytes)) .*", re.MULTILINE
)
NO_FULL_SCAN = ("--scan-interval", "1h")


@pytest.fixture(scope="module")
def served():
    with running_agent(T0) as agent:
        yield agent.url


def names(agent):
    return {pod["name"] for pod in fetch_json(f"{agent.url}/v1/node")["pods"]}


def test_the_agent_serves_what_inspect_shows(numafit, served):
    assert numafit("inspect", served, "--json").json == numafit("inspect", T0, "--json").json
    assert (
        numafit("inspect", f"{served}/v1/node", "--pod", "db-0").out
        == numafit("inspect", T0, "--pod", "db-0").out
    )
    assert status_of(f"{served}/v1/pods/shop/nobody") == 404
    assert status_of(f"{served}/v1/events?after=x") == 400
    assert "/v1/pods/{namespace}/{name}" in fetch_json(f"{served}/openapi.json")["paths"]
    assert b"/v1/placements" in fetch(f"{served}/docs")


def test_no_route_serves_a_command_line(served):
    for route in ("/v1/node", "/v1/pods/shop/db-0", "/v1/events", "/metrics"):
        assert b"wal.log" not in fetch(served + route)


def test_the_scrape_is_the_golden_one(served, request):
    """After a change that is meant: `pytest tests/agent -k golden --update-golden`."""
    fetch(f"{served}/v1/placements")  # answered once the history has the first scan
    scrape = VOLATILE.sub(r"\1 VARIES", fetch(f"{served}/metrics").decode())
    if request.config.getoption("--update-golden"):
        GOLDEN.write_text(scrape)
    assert scrape.splitlines() == GOLDEN.read_text().splitlines()


def test_prometheus_scrapes_it_and_promtool_is_content(served, tmp_path):
    check = [tool("promtool"), "check", "metrics"]
    verdict = subprocess.run(check, input=fetch(f"{served}/metrics"), capture_output=True)
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, b"")
    with running_prometheus(tmp_path, [served]) as query:
        (series,) = query('numafit_container_fragmentation_ratio{pod="transcode-0",level="numa"}')
        assert (series["metric"]["container"], series["value"][1]) == ("ffmpeg", "0.5333")


def test_pods_are_noticed_by_event_and_wake_the_long_poll(tree):
    tree.kubelet()
    with running_agent(tree.root, *NO_FULL_SCAN) as agent, ThreadPoolExecutor() as pool:
        version = fetch_json(f"{agent.url}/v1/state")["version"]
        poll = pool.submit(fetch_json, f"{agent.url}/v1/state?after={version}")
        uid = tree.add_pod('a"b\\c', "4-7")
        assert poll.result()["kubelet"]["cpu_record"]["entries"] == {uid: {"app": "4-7"}}
        wait_for(lambda: names(agent) == {'a"b\\c'})
        assert rb'pod="a\"b\\c"' in fetch(f"{agent.url}/metrics")
        tree.remove_pod(uid)
        wait_for(lambda: not names(agent))
        assert b'pod="' not in fetch(f"{agent.url}/metrics")


def test_passing_pods_leave_no_series_memory_or_watches(tree, tmp_path):
    pass_pods_through(tree, tmp_path, rounds=3)


def test_hwloc_xml_and_kubelet_paths(tmp_path):
    record = {"policyName": "static", "defaultCpuSet": "0-31"}
    write(
        tmp_path,
        {
            "k/cpu_manager_state": json.dumps(record),
            "k.yaml": "reservedSystemCPUs: 0-3",
            "empty/x": "",
        },
    )
    flags = ("--hwloc-xml", CAPTURES / "v2-systemd-t0/lstopo.xml", "--kubelet-root", tmp_path / "k")
    with running_agent(
        tmp_path / "empty", *flags, "--kubelet-config", tmp_path / "k.yaml"
    ) as agent:
        node = fetch_json(f"{agent.url}/v1/node")
    assert (node["free"]["cpus"], node["pods_visible"]) == ("4-31", False)
    assert "no kubepods cgroup" in node["warnings"][0]


def test_it_loads_only_what_it_uses(tree, tmp_path):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    command = [
        NUMAFIT[0],
        *NUMAFIT[2:],
        "agent",
        "--host-root",
        tree.root,
        "--port",
        port := free_port(),
    ]
    with (tmp_path / "log").open("w") as log, running(command, env=environment, stderr=log):
        wait_for(lambda: fetch(f"http://127.0.0.1:{port}/metrics"))
    loaded = {line.split("|")[-1].strip() for line in (tmp_path / "log").read_text().splitlines()}
    assert "fastapi" in loaded
    assert not loaded & {"rich", "numafit.extender", "numafit.clients", "lxml", "aiohttp"}


def test_a_port_in_use(numafit, served, tree):
    refusal = subprocess.run(
        [*NUMAFIT, "agent", "--host-root", tree.root, "--port", served.split(":")[2]],
        capture_output=True,
    )
    assert (refusal.returncode, refusal.stderr.count(b"\n")) == (2, 1)
    assert b"Address already in use" in refusal.stderr


def test_token_and_tls(numafit, tree, tmp_path):
    write(tmp_path, {"token": "s3cret"})
    key, cert, port = tmp_path / "key", tmp_path / "cert", free_port()
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=numafit -keyout {key} -out {cert}"
    subprocess.run([tool("openssl"), *request.split()], check=True, capture_output=True)
    secure = ("--token-file", tmp_path / "token", "--tls-cert", cert, "--tls-key", key)
    tls = ssl.create_default_context(cafile=cert)
    tls.check_hostname, url = False, f"https://127.0.0.1:{port}"

    def status(route, headers=None):
        try:
            return urllib.request.urlopen(
                urllib.request.Request(url + route, None, headers or {}), context=tls
            ).status
        except urllib.error.HTTPError as error:
            return error.code

    with running([*NUMAFIT, "agent", "--host-root", tree.root, "--port", port, *secure]):
        wait_for(lambda: status("/readyz") == 200)
        assert status("/healthz") == 200
        assert {status(r) for r in ("/", "/metrics", "/v1/node", "/docs", "/openapi.json")} == {401}
        assert status("/metrics", {"Authorization": "Bearer wrong"}) == 401
        for headers in (
            {"Authorization": "Bearer s3cret"},
            {"X-Numafit-Token": "s3cret"},
            {"Authorization": "Basic " + base64.b64encode(b"me:s3cret").decode()},
        ):
            assert status("/metrics", headers) == 200
        assert "certificate" in numafit("inspect", url).refusal
        assert "--token-file" in numafit("inspect", url, "--ca-file", cert).refusal
        assert numafit("inspect", url, "--ca-file", cert, *secure[:2]).status == 0
