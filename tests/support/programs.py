"""Real programs for tests and benchmarks: finding, starting and waiting for them."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
FIXTURES = PROJECT / "tests" / "fixtures"
NUMAFIT = [sys.executable, "-I", "-m", "cli"]


def tool(name):
    """The path of a program from `make tools` or the system. Without it, skip; in CI, fail."""
    path = shutil.which(name, path=f"{PROJECT / '.tools' / 'bin'}:{os.environ['PATH']}")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, seconds=60, every=0.05):
    """Return the condition's first true value. A refused connection counts as "not yet"."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except OSError as error:
            last = error
        time.sleep(every)
    raise AssertionError(f"still {last!r} after {seconds} s")


def fetch(url, headers=None, timeout=40):
    request = urllib.request.Request(url, headers=headers or {})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=timeout) as reply:
        return reply.read()


@contextmanager
def running(command, **options):
    process = subprocess.Popen([str(part) for part in command], **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def running_agent(host_root, *flags, port=None, **options):
    """A real agent process, ready. Yields the process, with its address in `url`."""
    port = port or free_port()
    command = [*NUMAFIT, "agent", "--host-root", host_root, "--port", port, *flags]
    with running(command, **options) as process:
        process.url = f"http://127.0.0.1:{port}"
        wait_for(lambda: process.poll() is not None or fetch(f"{process.url}/readyz"))
        assert process.poll() is None, "the agent exited"
        yield process
