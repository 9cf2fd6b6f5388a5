"""The annotations by which a pod tells autoscalers and the descheduler whether to evict it."""

from collections.abc import Mapping

from msgspec import Struct

from numafit.errors import InputError
from numafit.kube.quantity import parse_duration

HAS_EMPTY_DIR = "it has local storage in an emptyDir; see --delete-emptydir-data"

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_DO_NOT_EVICT = "karpenter.sh/do-not-evict"  # its name before v0.32
_PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"


class Protection(Struct, frozen=True, gc=False):
    annotation: str
    seconds: float | None = None  # from the pod's start; None for as long as it runs


def protection_of(annotations: Mapping[str, str]) -> Protection | None:
    """A value that we cannot read protects, since whoever wrote it meant something by it."""
    if annotations.get(_SAFE_TO_EVICT, "true") != "true":  # "false" or "on-completion"
        return Protection(_SAFE_TO_EVICT)
    if annotations.get(_DO_NOT_EVICT, "false") != "false":
        return Protection(_DO_NOT_EVICT)
    if _PREFER_NO_EVICTION in annotations:
        return Protection(_PREFER_NO_EVICTION)
    value = annotations.get(_DO_NOT_DISRUPT, "false")
    if value == "false":
        return None
    try:
        return Protection(_DO_NOT_DISRUPT, parse_duration(value))
    except InputError:  # "true"
        return Protection(_DO_NOT_DISRUPT)


def may_lose_volume(annotations: Mapping[str, str], volume: str) -> bool:
    """Whether the pod itself says that this emptyDir or hostPath need not keep it on its node."""
    listed = annotations.get(f"{_SAFE_TO_EVICT}-local-volumes", "").split(",")
    return annotations.get(_SAFE_TO_EVICT) == "true" or volume in listed
