"""Shell prompts, which come along when output is copied from a terminal."""

import re

_COMMANDS = "cat|kubectl|oc|for|done|grep|taskset|numactl|lscpu|lstopo|sudo|numafit|echo|exit"
_PROMPT = re.compile(
    r"[$>%❯➜](\s|$)"  # a bare prompt, or a continued line
    r"|(\([^)]*\)\s*)?(\[[^\]]*\]|[^\s#,\"]+)\s?[$#%](\s|$)"  # user@host:~$, (venv) [root@pod /]#
    r"|\S+@\S+ \S+ ?[$#%](\s|$)|PS [^>]*>|[A-Z]:\\[^>]*>"  # zsh, PowerShell, cmd
    rf"|# ?({_COMMANDS})(\s|$)"  # root's prompt, which is no heading
    r"|Defaulted container |Starting pod/|To use host binaries|Removing debug pod"  # kubectl, oc
)
# `5-8 # a comment` has the form of `host # a command`.
_CPUS_FIRST = re.compile(r"[0-9]+-[0-9]|(0x[0-9a-f]+|[0-9][0-9a-f]{0,9}|[0-9a-f]{8})\s*[#$%]")
_LONGEST_PROMPT = 1000


def is_prompt(line: str) -> bool:
    start = line.lstrip()[:_LONGEST_PROMPT]
    return bool(_PROMPT.match(start)) and not _CPUS_FIRST.match(start)


def without_outer_prompts(text: str) -> str:
    """Blank the prompts before and after one command's output. Lines keep their numbers."""
    lines = text.split("\n")
    for order in (range(len(lines)), reversed(range(len(lines)))):
        for index in order:
            if lines[index].strip() and not is_prompt(lines[index]):
                break
            lines[index] = ""
    return "\n".join(lines)
