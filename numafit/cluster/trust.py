"""Whether a node's kubelet behaves as the model says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from numafit.kube.request import PodRequest
from numafit.kubelet.admission import predict
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import KubeletModel
from numafit.machine.cpuset import CpuSet
from numafit.scheduling.in_flight import pinned_cpusets

STREAK = 3  # trust is lost after so many failures in a row, and regained after as many successes
_MOST_UNCERTAIN = 6


@dataclass(slots=True)
class Trust:
    is_lost: bool = False
    contrary: int = 0  # checks in a row that went against `is_lost`

    def note(self, was_explained: bool | None) -> None:
        if was_explained is not None:
            self.contrary = self.contrary + 1 if was_explained == self.is_lost else 0
        if self.contrary >= STREAK:
            self.is_lost, self.contrary = not self.is_lost, 0


def explains(
    model: KubeletModel,
    free: CpuSet,
    pod: PodRequest,
    got: Mapping[str, CpuSet],
    uncertain: Sequence[CpuSet],
) -> bool | None:
    """Whether some state that kubelet may have met explains the CPUs that it gave.

    `free` is what is free now. Each of `uncertain` belongs to a pod that came or went at about the
    same time, and so may have been free or held. None if there are too many to try.
    """
    if len(uncertain) > _MOST_UNCERTAIN:
        return None
    own, widest = CpuSet.union(got.values()), free | CpuSet.union(uncertain)
    for count in range(len(uncertain) + 1):
        for held in combinations(uncertain, count):
            met = FreeResources(widest - CpuSet.union(held) | own)
            if pinned_cpusets(predict(model, met, pod)) == got:
                return True
    return False
