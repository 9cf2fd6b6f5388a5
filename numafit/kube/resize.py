"""What a container that is resized in place counts for."""

from collections.abc import Mapping
from typing import Any

from numafit.kube.quantity import parse_millis


def resources_in_force(
    spec: Mapping[str, Any], status: Mapping[str, Any], is_infeasible: bool
) -> Mapping[str, Any]:
    """A container's `resources` as kube-scheduler counts them, given its entry in the pod's status.

    While a resize is under way the larger amount counts. One that kubelet has refused, as it does
    for a container with pinned CPUs, does not count at all.
    """
    wanted, running = spec.get("resources") or {}, status.get("resources")
    if not running:
        return wanted
    counted = {}
    for kind in ("requests", "limits"):
        amounts = counted[kind] = dict(wanted.get(kind) or {})
        for resource in ("cpu", "memory"):  # nothing else can be resized
            if resource not in amounts or resource not in running.get(kind, {}):
                continue
            sizes = [running[kind][resource]]
            if not is_infeasible:
                sizes.append(amounts[resource])
            # Kubelet allocates before it resizes. A limit is never below its request.
            if allocated := (status.get("allocatedResources") or {}).get(resource):
                sizes.append(allocated)
            amounts[resource] = max(sizes, key=parse_millis)
    return counted
