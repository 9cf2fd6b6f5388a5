"""Chromium and Prometheus, against real agents and a real extender."""

import json
import os
import re
import subprocess

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from numafit.machine.topology import regular_topology
from tests.lab import chart, objects
from tests.lab.machine import STUDY, STUDY_KUBELET
from tests.lab.pretend_kubelets import pretend_kubelets
from tests.support.hosts import Tree
from tests.support.inputs import capture
from tests.support.programs import (
    FIXTURES,
    fetch,
    running_agent,
    running_prometheus,
    tool,
    wait_for,
)

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def cluster(lab):
    lab.add_machines([f"node-{n}" for n in range(4)], False, topology=STUDY, settings=STUDY_KUBELET)
    lab.api.create(objects.node("agentless", 8))
    with pretend_kubelets(lab.start()):
        for number, size in enumerate((20, 20, 6, 20, 3, 8, 20, 4, 20)):
            lab.run(objects.pod(f"solver-{number}", size, labels={"numafit/workload": "solver"}))
        lab.api.delete_pod("solver-2")
        yield lab


@pytest.fixture(scope="module")
def captured():
    with running_agent(capture("v2-systemd-t0")) as agent:
        yield agent


@pytest.fixture(params=["light", "dark"])
def page(request):
    """Fails on a script error, a dialog, or a request to anywhere else."""
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"))
        page = browser.new_page(color_scheme=request.param, viewport={"width": 1280, "height": 800})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r))
        yield page
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{request.node.name}.png")
    assert faults == []


def test_the_node_page(page, captured):
    page.goto(captured.url)
    page.get_by_label("CPU 15: media/transcode-0").click()
    expect(page.locator("#detail")).to_contain_text("26-31 would have fitted")
    page.get_by_label("CPU 2: shop/db-0").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#detail")).to_contain_text("writes to nvme0n1")
    expect(page.locator("#detail table")).to_contain_text("work")
    expect(page.get_by_label("CPU 2: shop/db-0")).to_be_focused()
    expect(page.locator("#history tbody tr")).to_have_count(8)


def test_384_cpus_and_a_name_that_is_markup(page, tmp_path):
    tree = Tree(tmp_path, regular_topology(2, 1, 12, 8, 2)).kubelet("0,192")
    uid = tree.add_pod(MARKUP, "90-101,282-293")
    with running_agent(tree.root) as agent:
        page.goto(agent.url)
        expect(page.locator(".cpu")).to_have_count(384)
        page.locator("#pods").get_by_role("button").click()
        expect(page.locator("#detail h2")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        tree.remove_pod(uid)
        tree.add_pod("newcomer", "1-16,193-208")
        expect(page.locator("#detail")).to_contain_text("has gone")
        expect(page.locator("#pods")).to_contain_text("newcomer")
    expect(page.locator("#warnings")).to_contain_text("Not up to date")


def test_the_cluster_page(page, cluster):
    page.goto(cluster.url)
    expect(page.locator("#figures")).to_contain_text("100.0%")
    page.locator("#nodes").get_by_title("agentless").click()
    expect(page.locator("#detail")).to_contain_text("it has no agent")
    expect(page.locator("#variability")).to_contain_text("default/solver/app")
    page.locator("#worst").get_by_role("button").first.press("Enter")
    expect(page.locator("#detail")).to_contain_text("Would get")


def test_the_alerts_unit_tests():
    done = subprocess.run([tool("promtool"), "test", "rules", FIXTURES / "alerts/alerts_test.yaml"])
    assert done.returncode == 0


def test_every_query_returns_data_despite_clashing_labels(cluster, captured, tmp_path):
    panels = json.loads((chart.CHART / "files/dashboard.json").read_text())["panels"]
    (group,) = yaml.safe_load((chart.CHART / "files/alerts.yaml").read_text())["groups"]
    queries = [
        t["expr"].replace("$node", ".*").replace("$__rate_interval", "1m")
        for p in panels
        for t in p["targets"]
    ]
    queries += [re.sub(r" [<>] [0-9.]+$", "", rule["expr"]) for rule in group["rules"]]
    targets = [
        captured.url,
        cluster.url,
        *(machine.agent_url for machine in cluster.machines.values()),
    ]
    clashing = {"namespace": "numafit", "pod": "numafit-agent-x", "container": "agent"}
    with running_prometheus(tmp_path, targets, clashing) as query:
        for expression in queries:
            wait_for(lambda expression=expression: query(expression), 20)
        remote = query("max by (namespace, pod) (numafit_container_remote_memory_ratio)")
        assert {"namespace": "shop", "pod": "db-0"} in [series["metric"] for series in remote]
    lint = subprocess.run(
        [tool("promtool"), "check", "metrics"], input=fetch(f"{cluster.url}/metrics")
    )
    assert lint.returncode == 0
