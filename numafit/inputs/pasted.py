"""CPU lists as they are copied from a terminal."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from numafit.errors import located
from numafit.machine.cpuset import CpuSet

_COMMANDS = "cat|kubectl|oc|for|done|grep|taskset|numafit|echo|exit"
_NOISE = re.compile(
    r"[$>%❯➜](\s|$)"  # a bare prompt, or a continued line
    r"|(\([^)]*\)\s*)?(\[[^\]]*\]|[^\s#]+)\s?[$#%](\s|$)"  # user@host:~$, (venv) [root@pod /]#
    r"|\S+@\S+ \S+ ?[$#%](\s|$)|PS [^>]*>|[A-Z]:\\[^>]*>"  # zsh, PowerShell, cmd
    rf"|# ?({_COMMANDS})\s"  # root's prompt, which is no heading
    r"|Defaulted container |```"
)
_POD = re.compile(r"\[?pods?/([^\s:\]/]+)\S*\s*")
_LABEL = re.compile(r"^Cpus_allowed_list:")


class Pasted(NamedTuple):
    line: int
    cpus: CpuSet
    pod: str | None
    run: str | None


def parse_pasted(text: str, origin: str, headings: Counter[str]) -> Iterator[Pasted]:
    """`headings` counts those seen so far, so that two runs under one heading stay two."""
    pod = heading = run = None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if _NOISE.match(line):
            continue
        if line.startswith("#"):
            heading = line.strip("# \t") or "run"
            continue
        if named := _POD.match(line):
            pod, line = named[1], line[named.end() :]
        if not line:
            continue
        with located(f"{origin}: line {number}"):
            cpus = CpuSet.parse(_LABEL.sub("", line))
        if heading:
            headings[heading] += 1
            run = heading if headings[heading] == 1 else f"{heading} ({headings[heading]})"
        yield Pasted(number, cpus, pod, run)
        pod = heading = None
