"""Merging kubelet's files and flags as kubelet does, keeping track of which one set each key."""

from collections.abc import Iterable
from typing import Any, NamedTuple

Sources = dict[str, tuple[str, ...]]  # by configuration key: the files or flags that made it


class Layer(NamedTuple):
    """Part of a KubeletConfiguration: a file, a drop-in or a flag."""

    values: dict[str, Any]
    origin: str


class Merged(NamedTuple):
    values: dict[str, Any]
    sources: Sources


def merge(layers: Iterable[Layer]) -> Merged:
    """Maps add up and anything else is replaced. So it is with drop-ins, and repeated flags."""
    values: dict[str, Any] = {}
    sources: Sources = {}
    for layer in layers:
        for key, value in layer.values.items():
            adds_up = isinstance(value, dict) and isinstance(values.get(key), dict)
            earlier = sources[key] if adds_up else ()
            sources[key] = tuple(dict.fromkeys([*earlier, layer.origin]))
        values = _patched(values, layer.values)
    return Merged(values, {key: sources[key] for key in values})


def overridden(config: Merged, flags: Merged) -> Merged:
    """A flag replaces its whole key, except that feature gates add up."""
    values, sources = config.values | flags.values, config.sources | flags.sources
    gates = "featureGates"
    if isinstance(config.values.get(gates), dict) and gates in flags.values:
        values[gates] = config.values[gates] | flags.values[gates]
        sources[gates] = config.sources[gates] + flags.sources[gates]
    return Merged(values, sources)


def keys_by_origin(sources: Sources) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for key, origins in sources.items():
        for origin in origins:
            keys.setdefault(origin, []).append(key)
    return keys


def _patched(base: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """A JSON merge patch, in which null removes a key."""
    merged = dict(base)
    for key, value in patch.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = _patched(merged[key], value)
        merged[key] = value
    return {key: value for key, value in merged.items() if value is not None}
