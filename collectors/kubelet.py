"""Reading kubelet's records, and saying what to do where they cannot be read."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from numafit.collectors.host import Host
from numafit.collectors.kubelet_state import (
    CPU_STATE,
    MEMORY_STATE,
    parse_cpu_state,
    parse_memory_state,
)
from numafit.collectors.text import read_text
from numafit.errors import InputError, Notice
from numafit.kubelet.records import CpuRecord, MemoryRecord

T = TypeVar("T")


@dataclass(frozen=True)
class KubeletRecords:
    cpus: CpuRecord | None
    memory: MemoryRecord | None
    warnings: tuple[Notice, ...]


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
