"""The command line of a systemd service, from its unit, drop-ins and environment files."""

import re
from collections.abc import Iterator

from numafit.collectors.kubelet_files import KubeletFiles
from numafit.collectors.platforms import Platform
from numafit.kubelet.flags import Argument, split_arguments

# In order of precedence.
_UNIT_FOLDERS = (
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
)
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=", re.MULTILINE)
_COMMENT_OR_SECTION = re.compile(r"^[ \t]*([#;].*|\[\w+\][ \t]*)(\n|$)", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


def read_command_line(files: KubeletFiles, service: str, platform: Platform) -> list[Argument]:
    """Where the unit is out of sight, the platform's own files of flags stand in for it."""
    variables = {name: Argument(value, "") for name, value in platform.variables.items()}
    command: list[Argument] = []
    environment_files: list[str] = []
    for path in _unit_files(files, service):
        for key, value in _assignments(files.text(path)):
            if key == "ExecStart":
                command = split_arguments(value, path)
            elif key == "EnvironmentFile":
                environment_files = [*environment_files, value.lstrip("-")] if value else []
            elif key == "Environment":
                pairs = (word.text.partition("=") for word in split_arguments(value, path))
                variables |= {name: Argument(text, path) for name, _, text in pairs}

    # A command without arguments is a script, and we cannot tell what that does.
    is_complete = len(command) > 1
    for path in environment_files if is_complete else platform.flags:
        for name, value in _assignments(files.text(path)):
            variables.pop(name, None)  # so that they stay in the order of their last assignment
            variables[name] = Argument(_unquoted(value, path), path)
    if not is_complete:
        command = [Argument(f"${name}", "") for name in variables]
        command += split_arguments(platform.arguments, "")
    return [argument for word in command for argument in _expanded(word, variables)]


def _unit_files(files: KubeletFiles, service: str) -> list[str]:
    units = [f"{folder}/{service}.service" for folder in _UNIT_FOLDERS]
    drop_ins: dict[str, str] = {}
    for unit in units:
        for name in files.names(f"{unit}.d"):
            if name.endswith(".conf"):
                drop_ins.setdefault(name, f"{unit}.d/{name}")
    main = [unit for unit in units if files.exists(unit)][:1]
    return main + [drop_ins[name] for name in sorted(drop_ins)]


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    """Each `NAME=value`. A file of bare flags, as MicroK8s keeps, is one value."""
    text = re.sub(r"\\[ \t]*(\n|$)", " ", _COMMENT_OR_SECTION.sub("", text))
    bare_flags, *parts = _ASSIGNMENT.split(text)
    if bare_flags.strip():
        yield "ARGUMENTS", bare_flags
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        yield name, value.strip()


def _unquoted(value: str, path: str) -> str:
    if not value.startswith(("'", '"')):
        return value
    return " ".join(word.text for word in split_arguments(value, path))


def _expanded(word: Argument, variables: dict[str, Argument]) -> list[Argument]:
    """`$NAME` alone becomes any number of words, and `${NAME}` becomes part of one."""
    if word.text.startswith("$") and word.text[1:] in variables:
        words = split_arguments(*variables[word.text[1:]])
    else:
        words = [word]
    expanded = []
    for text, origin in words:
        names = _VARIABLE.findall(text)
        if all(name in variables for name in names):
            text = _VARIABLE.sub(lambda match: variables[match[1]].text, text)
            origins = [variables[name].origin for name in names]
            expanded.append(Argument(text, next(filter(None, origins), origin)))
    return expanded
