"""A synthetic stream of pinned pods: random arrivals, and run times of an hour on average."""

import random
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MEAN_RUN_SECONDS = 3600


class Arrival(NamedTuple):
    at: float
    cpus: int
    memory_gib: int
    runs_for: float


def arrivals(
    rng: random.Random, weight_by_size: Mapping[int, float], busy_cpus: float, pods: int
) -> Iterator[Arrival]:
    """At the rate that keeps `busy_cpus` in use on average."""
    sizes, weights = list(weight_by_size), list(weight_by_size.values())
    mean_size = sum(size * weight for size, weight in weight_by_size.items()) / sum(weights)
    now = 0.0
    for _ in range(pods):
        now += rng.expovariate(busy_cpus / mean_size / MEAN_RUN_SECONDS)
        size = rng.choices(sizes, weights)[0]
        memory = size * rng.choice((1, 2, 3))
        runs_for = MEAN_RUN_SECONDS * rng.lognormvariate(-0.5, 1)
        yield Arrival(round(now, 3), size, memory, round(runs_for, 3))
