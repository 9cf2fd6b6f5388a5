"""Finding kubelet's flags: on its command line, or in the files that it is started from."""

from typing import Any, NamedTuple

from numafit.collectors.host import Host
from numafit.collectors.kubelet_files import KubeletFiles, parse_mapping
from numafit.collectors.platforms import Platform
from numafit.collectors.systemd import read_command_line
from numafit.kubelet.flags import Argument, named_values, parse_flags, passed_to_kubelet
from numafit.kubelet.layers import Merged, merge

_RANCHER_PROGRAMS = ("k3s", "k3s-server", "k3s-agent", "rke2")


class Flags(NamedTuple):
    merged: Merged
    drop_ins: str | None = None  # the folder that the platform passes as --config-dir
    is_from_process: bool = False  # if so, kubelet reads no file that they do not name


def read_flags(files: KubeletFiles, platform: Platform) -> Flags:
    running = _command_lines(files.host)
    if layers := parse_flags(running.get("kubelet", ())):
        return Flags(merge(layers), is_from_process=True)
    wrapper = [word for name in _RANCHER_PROGRAMS for word in running.get(name, ())]
    if platform.rancher:
        return _rancher_flags(files, platform, wrapper)
    arguments = passed_to_kubelet(wrapper) or read_command_line(files, "kubelet", platform)
    return Flags(merge(parse_flags(arguments)), platform.drop_ins)


def _command_lines(host: Host) -> dict[str, list[Argument]]:
    """By program. The oldest process counts, since a later one may be in a nested cluster."""
    found: dict[str, list[Argument]] = {}
    for pid in sorted(filter(str.isdecimal, host.folders("/proc")), key=int):
        program = (host.read(f"/proc/{pid}/comm") or "").strip()
        if program in ("kubelet", *_RANCHER_PROGRAMS) and program not in found:
            words = (host.read(f"/proc/{pid}/cmdline") or "").rstrip("\0\n").split("\0")
            if len(words) == 1:
                words = words[0].split()  # a process that has rewritten its title
            found[program] = [Argument(word, f"{program}'s command line") for word in words]
            if program == "kubelet":
                break
    return found


def _rancher_flags(files: KubeletFiles, platform: Platform, running: list[Argument]) -> Flags:
    name = platform.rancher
    command = running
    if not passed_to_kubelet(running):
        # k3s wipes its arguments from the process list, so its unit has to tell them.
        services = (f"{name}", f"{name}-server", f"{name}-agent")
        command = [w for service in services for w in read_command_line(files, service, platform)]
    config = dict(named_values(command)).get("config")
    config_file = config.text if config else f"/etc/rancher/{name}/config.yaml"
    # k3s puts the arguments from its files before those that it was given.
    arguments = [*_rancher_config(files, config_file), *command]
    drop_ins = platform.drop_ins
    if drop_ins and (data_dir := dict(named_values(arguments)).get("data-dir")):
        drop_ins = drop_ins.replace(f"/var/lib/rancher/{name}", data_dir.text)
    return Flags(merge(parse_flags(passed_to_kubelet(arguments))), drop_ins)


def _rancher_config(files: KubeletFiles, main: str) -> list[Argument]:
    """A later file replaces a key, or adds to it if it spells the key with `+`."""
    names = [name for name in files.names(f"{main}.d") if name.lower().endswith((".yaml", ".yml"))]
    by_key: dict[str, list[Argument]] = {}
    for path in (main, *(f"{main}.d/{name}" for name in names)):
        for key, value in parse_mapping(files.text(path), path).items():
            flag = str(key).removesuffix("+")
            if flag in ("kubelet-arg", "data-dir"):
                earlier = by_key.get(flag, []) if key != flag else []
                by_key[flag] = earlier + [Argument(f"--{flag}={v}", path) for v in _listed(value)]
    return [argument for arguments in by_key.values() for argument in arguments]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
