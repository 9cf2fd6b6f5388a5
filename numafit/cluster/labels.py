"""Pods by label, so that anti-affinity and spread need not look at every pod."""

from collections.abc import Iterable, Mapping

from numafit.kube.objects import ClusterPod
from numafit.kube.selectors import LabelSelector

_MOST_LABELS = 1000


class LabelIndex:
    """Only the labels that some selector has asked for are indexed."""

    def __init__(self, pods: Mapping[str, ClusterPod]) -> None:
        self._pods = pods
        self._uids: dict[tuple[str, str], set[str]] = {}

    def update(self, old: ClusterPod | None, new: ClusterPod | None) -> None:
        for pod, change in ((old, set.discard), (new, set.add)):
            if pod:
                for label in pod.labels.items() & self._uids.keys():
                    change(self._uids[label], pod.uid)

    def narrowed(self, selector: LabelSelector) -> Iterable[ClusterPod]:
        """At least all the pods that the selector matches."""
        choices = [[label] for label in selector.match_labels.items()]
        choices += [
            [(expression.key, value) for value in expression.values]
            for expression in selector.match_expressions
            if expression.operator == "In"
        ]
        if not choices:
            return self._pods.values()
        uids = min(
            ([uid for label in one for uid in self._with(label)] for one in choices), key=len
        )
        return map(self._pods.__getitem__, uids)

    def _with(self, label: tuple[str, str]) -> set[str]:
        if label not in self._uids:
            if len(self._uids) >= _MOST_LABELS:
                del self._uids[next(iter(self._uids))]
            self._uids[label] = {uid for uid, p in self._pods.items() if label in p.labels.items()}
        return self._uids[label]
