"""Pods by label and by controller, so that affinity and spread need not look at every pod."""

from collections.abc import Iterable, Mapping

from numafit.kube.objects import ClusterPod, Controller
from numafit.kube.selectors import LabelSelector

_MOST_LABELS = 1000


class PodIndex:
    """Only the labels that some selector has asked for are indexed."""

    def __init__(self, pods: Mapping[str, ClusterPod]) -> None:
        self._pods = pods
        self._by_label: dict[tuple[str, str], set[str]] = {}
        self._by_controller: dict[Controller, set[str]] = {}

    def update(self, old: ClusterPod | None, new: ClusterPod | None) -> None:
        if old and new and (old.labels, old.controller) == (new.labels, new.controller):
            return
        if old:
            for label in old.labels.items() & self._by_label.keys():
                self._by_label[label].discard(old.uid)
            if old.controller:
                self._by_controller[old.controller].discard(old.uid)
                if not self._by_controller[old.controller]:
                    del self._by_controller[old.controller]
        if new:
            for label in new.labels.items() & self._by_label.keys():
                self._by_label[label].add(new.uid)
            if new.controller:
                self._by_controller.setdefault(new.controller, set()).add(new.uid)

    def narrowed(self, wanted: LabelSelector | Controller) -> Iterable[ClusterPod]:
        """At least all the pods that the selector matches, or that the controller owns."""
        if isinstance(wanted, Controller):
            return (self._pods[uid] for uid in self._by_controller.get(wanted, ()))
        conditions = [[label] for label in wanted.match_labels.items()]
        for expression in wanted.match_expressions:
            if expression.operator == "In":
                conditions.append([(expression.key, value) for value in expression.values])
        if not conditions:
            return self._pods.values()
        matches = ([uid for label in any_of for uid in self._with(label)] for any_of in conditions)
        return (self._pods[uid] for uid in min(matches, key=len))

    def _with(self, label: tuple[str, str]) -> set[str]:
        if label not in self._by_label:
            if len(self._by_label) >= _MOST_LABELS:
                del self._by_label[next(iter(self._by_label))]
            pods = self._pods.values()
            self._by_label[label] = {pod.uid for pod in pods if label in pod.labels.items()}
        return self._by_label[label]
