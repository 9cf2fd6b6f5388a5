"""Finding kubelet's settings and records, wherever a distribution keeps them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from numafit.collectors.documents import parse_documents
from numafit.collectors.host import Host
from numafit.collectors.kubelet_state import (
    CPU_STATE,
    MEMORY_STATE,
    parse_cpu_state,
    parse_memory_state,
)
from numafit.collectors.text import read_text
from numafit.errors import InputError, Notice
from numafit.kubelet.flags import CONFIG_KEYS, overridden, parse_flags
from numafit.kubelet.records import CpuRecord, MemoryRecord
from numafit.kubelet.settings import KubeletSettings, parse_settings

T = TypeVar("T")

ROOTS = ("/var/lib/kubelet", "/var/snap/microk8s/common/var/lib/kubelet")
CONFIG_FILES = (
    "/var/lib/kubelet/config.yaml",  # kubeadm
    "/home/kubernetes/kubelet-config.yaml",  # GKE
    "/etc/kubernetes/kubelet/config.json",  # EKS
    "/etc/kubernetes/kubelet/kubelet-config.json",  # EKS on Amazon Linux 2
    "/etc/kubernetes/kubelet/config",  # Bottlerocket
    "/etc/default/kubeletconfig.json",  # AKS
    "/etc/kubernetes/kubelet.yaml",  # Talos
    "/etc/kubernetes/kubelet.conf",  # OpenShift; with kubeadm this is a kubeconfig
)
DROP_IN_FOLDERS = (
    "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d",
    "/var/lib/rancher/rke2/agent/etc/kubelet.conf.d",
)
FLAG_FILES = (
    "/var/lib/kubelet/kubeadm-flags.env",
    "/etc/default/kubelet",  # AKS
    "/var/snap/microk8s/current/args/kubelet",
)
_PROGRAMS = ("kubelet", "k3s-server", "k3s-agent")
_NO_CONFIGURATION = "no configuration is at any usual path"


@dataclass(frozen=True)
class KubeletHints:
    """What the user says. A path is looked for under the host root, then taken as it stands."""

    root: Path | None = None
    config: Path | None = None
    flags: str = ""


@dataclass(frozen=True)
class KubeletConfig:
    root: str  # the folder of its records, as this process reaches it
    document: dict[str, Any] | None  # merged, and only the keys that bear on placement
    settings: KubeletSettings | None
    warnings: tuple[Notice, ...]


@dataclass(frozen=True)
class KubeletRecords:
    cpus: CpuRecord | None
    memory: MemoryRecord | None
    warnings: tuple[Notice, ...]


def read_config(host: Host, hints: KubeletHints) -> KubeletConfig:
    flags = overridden(_flags_on(host), parse_flags(hints.flags))
    roots = [
        host.root + host.resolve(path) for path in filter(None, (flags.get("root-dir"), *ROOTS))
    ]
    root = next((path for path in roots if os.path.exists(f"{path}/{CPU_STATE}")), roots[0])
    root = _hinted(host, hints.root) if hints.root else root
    try:
        files = _merged_files(host, hints, flags, root)
        if files is None and not flags.keys() & CONFIG_KEYS:
            raise InputError(_NO_CONFIGURATION)
        merged = overridden(files or {}, flags)
        document = {key: merged[key] for key in CONFIG_KEYS if key in merged}
        return KubeletConfig(root, document, parse_settings(document), ())
    except InputError as error:
        cause = str(error).replace(f"{host.root}/", "/")
        warning = f"kubelet's settings are unknown: {cause}; {_config_remedy(error)}"
        return KubeletConfig(root, None, None, (Notice("kubelet_settings_unknown", warning),))


def _config_remedy(error: InputError) -> str:
    if isinstance(error.__cause__, PermissionError):
        return "run as root, or grant read access to it"
    if str(error) == _NO_CONFIGURATION or isinstance(error.__cause__, FileNotFoundError):
        return "mount kubelet's configuration, or name it with --kubelet-config"
    return "correct that, or name the file that kubelet really uses with --kubelet-config"


def read_records(host: Host, root: str) -> KubeletRecords:
    warnings = []

    def read(name: str, parse: Callable[[str], T], code: str, loss: str) -> T | None:
        path = Path(root, name)
        try:
            return parse(read_text(path))
        except InputError as error:
            if name == CPU_STATE or os.path.lexists(path):
                cause = f"{path}: {str(error).removeprefix(f'{path}: ')}"
                advice = _record_remedy(path, error)
                text = f"{loss}: {cause.replace(f'{host.root}/', '/')}; {advice}"
                warnings.append(Notice(code, text))
            return None

    loss = "free CPUs are unknown, and pinning is inferred"
    cpus = read(CPU_STATE, parse_cpu_state, "cpu_record_unknown", loss)
    loss = "free memory by NUMA node is unknown"
    memory = read(MEMORY_STATE, parse_memory_state, "memory_record_unknown", loss)
    return KubeletRecords(cpus, memory, tuple(warnings))


def _record_remedy(path: Path, error: InputError) -> str:
    if isinstance(error.__cause__, PermissionError):
        return "run as root, which kubelet's records belong to"
    if os.path.lexists(path):
        return "the file is damaged, so drain the node, delete the file and restart kubelet"
    if os.path.exists(path.with_name("pods")) or os.path.exists(path.with_name("config.yaml")):
        return "start kubelet, which writes it, or name its --root-dir with --kubelet-root"
    return "mount kubelet's folder, or name it with --kubelet-root"


def _hinted(host: Host, path: Path) -> str:
    under_root = host.root + host.resolve(str(path))
    return under_root if path.is_absolute() and os.path.exists(under_root) else str(path)


def _flags_on(host: Host) -> dict[str, Any]:
    """Those of the running kubelet where it is visible, else those of the files that start it."""
    for pid in sorted(filter(str.isdecimal, host.folders("/proc")), key=int):
        if (host.read(f"/proc/{pid}/comm") or "").strip() in _PROGRAMS:
            arguments = (host.read(f"/proc/{pid}/cmdline") or "").replace("\0", " ")
            if flags := parse_flags(arguments):
                return flags
    return parse_flags("\n".join(host.read(host.resolve(path)) or "" for path in FLAG_FILES))


def _merged_files(
    host: Host, hints: KubeletHints, flags: dict[str, Any], root: str
) -> dict[str, Any] | None:
    def on_host(*paths: str | None) -> list[str]:
        return [host.root + host.resolve(path) for path in paths if path]

    if hints.config:
        main = _hinted(host, hints.config)
        if not os.path.isdir(main) and _document(main) is None:
            raise InputError(f"{main} is not a KubeletConfiguration")
        usual = [main, f"{main}.d"]
    else:
        files = [*on_host(flags.get("config")), f"{root}/config.yaml", *on_host(*CONFIG_FILES)]
        found = (path for path in files if os.path.isfile(path) and _document(path) is not None)
        main = next(found, files[0])
        usual = [f"{main}.d", *on_host(*DROP_IN_FOLDERS)]
    document = _document(main) if os.path.isfile(main) else None
    for folder in on_host(flags.get("config-dir")) or usual:
        for drop_in in sorted(Path(folder).rglob("*.conf")):
            document = _patched(document or {}, _document(str(drop_in)) or {})
    return document


def _document(path: str) -> dict[str, Any] | None:
    return _parse(read_text(Path(path)), path)


@lru_cache(maxsize=16)
def _parse(text: str, origin: str) -> dict[str, Any] | None:
    document: object = next(iter(parse_documents(text, origin)), {})
    if not isinstance(document, dict):
        raise InputError(f"{origin} is not a KubeletConfiguration")
    document = document.get("kubeletconfig", document)  # saved from /configz
    if isinstance(document, dict) and document.get("kind") in (None, "KubeletConfiguration"):
        return document
    return None


def _patched(base: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """A JSON merge patch, which is how kubelet applies a drop-in."""
    merged = dict(base)
    for key, value in patch.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = _patched(merged[key], value)
        merged[key] = value
    return {key: value for key, value in merged.items() if value is not None}
