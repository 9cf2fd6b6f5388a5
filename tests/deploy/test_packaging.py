"""However it is installed, numafit adds one package of real files and runs without the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import PROJECT, tool

PIP = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "fixtures")


def source_distribution(folder):
    """pip builds a wheel from it."""
    command = [sys.executable, "-m", "hatchling", "build", "--target=sdist", "-d", folder]
    subprocess.run(command, cwd=PROJECT, check=True, capture_output=True)
    (archive,) = folder.iterdir()
    return archive


def git_url(folder):
    """Of a repository of its own, so that what is not yet committed is tested too."""
    shutil.copytree(PROJECT, folder, symlinks=True, ignore=NOT_SOURCE)
    git = [tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ("init -q", "add .", "commit -q --no-gpg-sign -m source"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


def package_files(package):
    walk = os.walk(package, followlinks=True)
    return {
        os.path.relpath(os.path.join(folder, name), package)
        for folder, _, names in walk
        for name in names
        if "__pycache__" not in folder
    }


@pytest.mark.parametrize("make_source", [source_distribution, git_url])
def test_an_install_is_whole_and_adds_only_numafit(make_source, tmp_path):
    site, source = tmp_path / "site", make_source(tmp_path / "source")
    subprocess.run([*PIP, "--no-index", "--no-compile", "--target", site, source], check=True)
    shutil.rmtree(tmp_path / "source")

    added = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert added == {"numafit", "bin"}
    assert [path for path in site.rglob("*") if path.is_symlink()] == []
    assert package_files(site / "numafit") == package_files(PROJECT / "numafit")

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    where = "import numafit.collectors.platforms as module; print(module.__file__)"
    assert run(sys.executable, "-c", where).startswith(str(site))
    assert "pinned" in run(site / "bin/numafit", "inspect", "--or-example")
