"""The rule: which node a pod should go to, and why. docs/scheduler.md tells it in words."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from numafit.machine.score import Score
from numafit.scheduling.costs import Costs, PendingPod, needs, size_stakes
from numafit.scheduling.fit import Candidate, Tier
from numafit.scheduling.fleet import Fleet, SizeIndex

# In a cluster of up to ALL_UP_TO nodes, step 4 weighs all that are left. In a larger one, it
# weighs the few that have the least aligned room to lose.
ALL_UP_TO, BEST_FEW = 64, 16

# The scheduler counts equal reasons together, and retries in a hot loop if they keep changing.
WOULD_REJECT = "node(s) whose kubelet would reject the pod"
UNPREDICTABLE = "node(s) where numafit cannot tell whether the pod would be aligned"
WOULD_SPLIT = {
    "numa": "node(s) that would split the pod across NUMA nodes",
    "l3": "node(s) that would split the pod across L3 caches",
}
STILL_ADMITTING = "node(s) still admitting pods that numafit must not let this one overtake"
AWAITING_AGENT = "node(s) whose numafit agent is still starting"
_REFUSALS = (WOULD_REJECT, UNPREDICTABLE, *WOULD_SPLIT.values(), STILL_ADMITTING, AWAITING_AGENT)


class Verdict(Struct, frozen=True, kw_only=True):
    """One node, judged for one pod. Field names are the public JSON keys."""

    node: str
    refused: str | None = None
    detail: str | None = None  # kubelet's words, or why the prediction is missing or approximate
    penalty: float = 0.0
    placement: Score | None = None
    approximate: bool = False
    has_headroom: bool = True
    look_ahead: float | None = None
    distance: float | None = None
    cost: float | None = None


class Choice(Struct, frozen=True):
    node: str | None
    refusals: dict[str, str]  # when there is no node: one of a few fixed reasons for each


def choose(
    fleet: Fleet,
    ask: PendingPod,
    offered: Collection[str],
    veto: Callable[[str], str | None] = lambda _: None,
) -> Choice:
    """The best of the offered nodes. `veto` may refuse a would-be winner, with a reason."""
    index, vetoed = fleet.index_for(ask.pod), dict[str, str]()
    costs = Costs(fleet, ask, size_stakes(fleet))
    for allowed in _by_preference(ask, offered):
        for tier in sorted(tier for tier in index.tiers if tier.meets(ask.require)):
            while shortlist := _shortlist(fleet, ask, index, tier, allowed, vetoed):
                name = _cheapest(costs, tier, shortlist)
                if (reason := veto(name)) is None:
                    return Choice(name, {})
                vetoed[name] = reason
    if ask.require is None and (unheard_of := [n for n in offered if n not in fleet.nodes]):
        return Choice(min(unheard_of), {})
    return Choice(
        None,
        {
            name: why_refused(ask, index, name) or vetoed.get(name, UNPREDICTABLE)
            for name in offered
        },
    )


def is_our_refusal(scheduler_message: str) -> bool:
    return any(reason in scheduler_message for reason in _REFUSALS)


def why_refused(ask: PendingPod, index: SizeIndex, name: str) -> str | None:
    """Step 1."""
    seen = index.outlooks.get(name)
    tier = seen.tier if seen else Tier(blind=True)
    if tier is None:
        return WOULD_REJECT
    if tier.meets(ask.require):
        return None
    if tier.numa_excess or tier.l3_excess:
        return WOULD_SPLIT["numa" if tier.numa_excess else "l3"]
    return UNPREDICTABLE


def scores(fleet: Fleet, ask: PendingPod, offered: Collection[str]) -> dict[str, int]:
    """The same order as whole numbers from 0 to 10, for a scheduler that only takes advice."""
    index, costs, keys = fleet.index_for(ask.pod), Costs(fleet, ask, []), {}
    for node in (fleet.nodes[name] for name in offered if name in fleet.nodes):
        if (tier := index.outlooks[node.name].tier) and tier.meets(ask.require):
            keys[node.name] = tier, not costs.has_headroom(node), costs.fit(node, tier)
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
    step = 10 / max(1, len(ranks) - 1)
    result = {name: round(10 - ranks[key] * step) for name, key in keys.items()}
    if ask.pod.exclusive_cpus and (best := choose(fleet, ask, offered).node):
        # Alignment must not be outvoted by a hair: a worse tier gets at most half the points.
        top = keys[best][0]
        result = {n: 4 + s // 2 if keys[n][0] == top else s // 3 for n, s in result.items()}
        result[best] = 10
    return {name: result.get(name, 0) for name in offered}


def _by_preference(ask: PendingPod, offered: Collection[str]) -> Iterator[Collection[str]]:
    """Step 2: the offered nodes in groups, the most wanted first."""
    if not ask.penalties and not ask.avoid:
        yield offered
        return
    groups = defaultdict(set)
    marked = {name for name in (*ask.penalties, *ask.avoid) if name in offered}
    groups[0.0, False] = set(offered) - marked
    for name in marked:
        groups[ask.penalties.get(name, 0.0), name in ask.avoid].add(name)
    yield from (groups[key] for key in sorted(groups))


def _shortlist(
    fleet: Fleet,
    ask: PendingPod,
    index: SizeIndex,
    tier: Tier,
    allowed: Collection[str],
    vetoed: Collection[str],
) -> list[Candidate]:
    most, (cpus, memory) = ALL_UP_TO if len(fleet.nodes) <= ALL_UP_TO else BEST_FEW, needs(ask)
    roomy: list[Candidate] = []
    short: list[Candidate] = []
    for _, _, name in index.tiers[tier]:
        if name in allowed and name not in vetoed:
            node = fleet.nodes[name]
            has_room = node.available_millicpus >= cpus and node.available_memory_bytes >= memory
            (roomy if has_room else short).append(node)
            if len(roomy) == most:
                break
    return roomy or short[:most]


def _cheapest(costs: Costs, tier: Tier, nodes: list[Candidate]) -> str:
    """Steps 4 and 5."""
    best = math.inf, ""
    for fit, name, node in sorted([(costs.fit(node, tier), node.name, node) for node in nodes]):
        best = min(best, (fit + costs.look_ahead(node, best[0] - fit), name))
    return best[1]
