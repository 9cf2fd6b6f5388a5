"""The settings worth trying on a machine, and what each costs."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from numafit.kubelet import options
from numafit.kubelet.model import KubeletModel, kubelet_model
from numafit.kubelet.settings import KubeletSettings
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import best_counts

_MOST_SET_ASIDE = 1 / 7  # of the machine, for a reservation or a filler


class Setting(Struct, frozen=True):
    model: KubeletModel
    filler_cpus: int = 0
    resized: tuple[tuple[int, int], ...] = ()  # from, to


def settings_to_try(
    now: KubeletModel, sizes: Mapping[int, float], platform: str | None
) -> Iterator[Setting]:
    """The present one first. GKE sets neither CPU manager options nor a list of reserved CPUs."""
    is_gke, own = platform == "gke", now.settings
    has_nodes = len(now.topology.cpu_nodes) > 1
    policies = [own.topology_manager_policy, *(options.TOPOLOGY_POLICIES if has_nodes else ())]
    with_cache = tuple(sorted({*own.cpu_manager_options, options.UNCORE_CACHE}))
    chosen = [own.cpu_manager_options, *([] if is_gke else [with_cache])]
    set_aside = [(now.reserved, 0), *((now.reserved, count) for count in _fillers(now))]
    set_aside += [] if is_gke else [(cpus, 0) for cpus in _reservations(now)]
    dimensions = [(), _nearby_sizes(now, sizes)], set_aside, policies, chosen
    combination: tuple[Any, ...]
    for combination in product(*(dict.fromkeys(values) for values in dimensions)):
        resized, (reserved, filler), policy, cpu_options = combination
        settings = replace(own, topology_manager_policy=policy, cpu_manager_options=cpu_options)
        if reserved != now.reserved:
            settings = replace(settings, reserved_system_cpus=reserved)
        settings = options.with_gates(settings, now.version)
        splits_a_core = now.full_cores and filler % now.machine.threads
        if not splits_a_core and not options.why_refused(now.topology, settings, now.version):
            yield Setting(
                kubelet_model(now.topology, settings, reserved, now.version), filler, resized
            )


def config_changes(before: KubeletSettings, after: KubeletSettings) -> dict[str, Any]:
    """The keys of a KubeletConfiguration that make one into the other."""

    def document(settings: KubeletSettings) -> dict[str, Any]:
        return {
            "cpuManagerPolicy": settings.cpu_manager_policy,
            "reservedSystemCPUs": str(settings.reserved_system_cpus or ""),
            "cpuManagerPolicyOptions": dict.fromkeys(settings.cpu_manager_options, "true"),
            "topologyManagerPolicy": settings.topology_manager_policy,
            "featureGates": dict.fromkeys(settings.feature_gates, True),
        }

    old = document(before)
    return {key: value for key, value in document(after).items() if value != old[key]}


def _reservations(now: KubeletModel) -> list[CpuSet]:
    """What is reserved now, rounded up: to whole cores, to one more core, to whole caches."""
    topology = now.topology
    cores = CpuSet(now.machine.whole_cores(now.reserved.mask))
    one_more = cores | next((core for core in topology.cores if not core & cores), cores)
    caches = CpuSet.union(cache for cache in topology.l3_domains if cache & cores) | cores
    limit = len(topology.cpus) * _MOST_SET_ASIDE
    return [cpus for cpus in (cores, one_more, caches) if len(cpus) <= limit]


def _fillers(now: KubeletModel) -> list[int]:
    """A pinned pod admitted first takes the CPUs next to the reserved ones."""
    return [count for cpus in _reservations(now) if (count := len(cpus - now.reserved))]


def _nearby_sizes(now: KubeletModel, sizes: Mapping[int, float]) -> tuple[tuple[int, int], ...]:
    """Up to the next size that divides a cache or is whole caches, if that adds a third at most."""
    cache = max(best_counts(now.topology.l3_domains, len(now.topology.cpus)), default=1)
    changes = []
    for size in sorted(sizes):
        nearby = range(size, min(size * 4 // 3, len(now.topology.cpus - now.reserved)) + 1)
        tidy = next((n for n in nearby if cache % n == 0 or n % cache == 0), size)
        changes += [(size, tidy)] if tidy != size else []
    return tuple(changes)
