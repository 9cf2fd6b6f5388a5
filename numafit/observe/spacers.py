"""Telling spacers, which hold CPUs for a moment and are no one's workload, from other pods."""

from collections.abc import Collection, Sequence

from numafit.kube.objects import SPACER
from numafit.kubelet.records import CpuRecord
from numafit.observe.node import Pod


def find_spacers(
    pods: Sequence[Pod], record: CpuRecord | None, known: Collection[str] = ()
) -> set[str]:
    """Their UIDs. A cgroup can outlast the entry that named it, so those `known` stay known.

    A spacer never runs, so a pod cannot hide by copying its names.
    """
    entries = record.entries if record else {}
    spacers = {uid for uid, containers in entries.items() if containers.keys() == {SPACER}}
    for pod in pods:
        if pod.containers or pod.sandboxed:
            spacers.discard(pod.uid)
        elif pod.uid in known or (pod.name or "").startswith(f"{SPACER}-"):
            spacers.add(pod.uid)
    return spacers
