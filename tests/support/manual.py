"""The commands in the README and the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.programs import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def shell(command, folder, **variables):
    """Run it as a reader would in a checkout, with what it writes going to `folder`."""
    for entry in PROJECT.iterdir():
        if not entry.name.startswith(".") and not (folder / entry.name).exists():
            (folder / entry.name).symlink_to(entry)
    path = f"{Path(sys.executable).parent}:{PROJECT / '.tools/bin'}:{os.environ['PATH']}"
    environment = {
        "PATH": path,
        "HOME": str(folder),
        "COLUMNS": "80",
        "LANG": "C.UTF-8",
    } | variables
    done = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout
