"""What the agent and the extender share for telling how they are."""

import asyncio
import json
import logging
import subprocess
import threading

from numafit.liveness import Worker
from numafit.logs import DECISIONS, LINES_PER_MINUTE, RepeatLimit, TextFormatter
from tests.support.programs import running_agent, wait_for


def record(line=1, name="numafit.x", msg="lost"):
    return logging.LogRecord(name, logging.WARNING, "x.py", line, msg, None, None)


def test_what_repeats_is_limited_and_counted_but_decisions_never_are():
    now = 0
    limit = RepeatLimit(lambda: now)
    assert sum(limit.filter(record(msg=f"lost {n}")) for n in range(5000)) == LINES_PER_MINUTE
    assert limit.filter(record(line=2))
    assert all(limit.filter(record(name=DECISIONS)) for _ in range(5000))
    now = 60
    assert limit.filter(next_one := record())
    assert TextFormatter().format(next_one).endswith("lost (4980 more like this were not logged)")


def test_a_name_cannot_forge_a_line():
    assert "\n" not in TextFormatter().format(record(msg="pod\n2030-01-01 ERROR forged"))


def test_the_agent_logs_json_at_the_level_asked_for(tree):
    flags = ("--log-format", "json", "--log-level", "warning")
    with running_agent(tree.root, *flags, stderr=subprocess.PIPE) as agent:
        pass
    (line,) = map(json.loads, agent.stderr)
    assert (line["level"], line["code"]) == ("warning", "pods_unknown")
    assert "no kubepods cgroup" in line["message"]


def test_a_thread_that_dies():
    worker = Worker("scan")
    worker.start_thread(lambda: 1 / 0).join()
    assert worker.problem == "the scan worker died: ZeroDivisionError('division by zero')"


def test_a_task_that_ends():
    worker = Worker("tick")
    asyncio.run(worker.run(asyncio.sleep(0)))
    assert worker.problem == "the tick worker has stopped"


def test_waiting_is_not_being_stuck():
    worker, work, finish = Worker("push", stuck_seconds=0), threading.Event(), threading.Event()

    def loop():
        work.wait()
        with worker.working():
            finish.wait()
        threading.Event().wait()

    worker.start_thread(loop)
    assert worker.problem is None
    work.set()
    assert "stuck" in wait_for(lambda: worker.problem)
    finish.set()
    wait_for(lambda: worker.problem is None)
