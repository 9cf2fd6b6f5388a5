"""Release 0.1.0, out of the repository's history."""

import subprocess
import sys

from tests.support.programs import PROJECT, tool

COMMIT = "240642e"


def unpack_first_release(folder):
    archive = subprocess.check_output([tool("git"), "archive", COMMIT], cwd=PROJECT)
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    return folder


def install_first_release(source, site):
    """Install it with the dependencies that it pinned, and return the command that runs it."""
    pins = source / "requirements-dev.txt"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    subprocess.run([*pip, "--no-compile", "-c", pins, "--target", site, source], check=True)
    return ["env", f"PYTHONPATH={site}", sys.executable, "-P", "-m", "cli"]
