"""The rule: which node a pod should go to, and why. docs/scheduler.md tells it in words."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from placement.choice.fleet import Fleet, SizeIndex
from placement.choice.outlook import Candidate, Tier, outlook
from placement.request import PodRequest
from placement.score import Score

SCARCITY = 0.8  # what a size's weight is multiplied by for each other node that can align it
PLENTY = 0.03  # what aligned room is still worth where many nodes have it
FIT_WEIGHT = 0.0075
OPENING_COST = 0.025  # of giving a node its first pinned pod, when packing
BINDING_COST = 0.02  # of waiting for a binding; less than opening a node to save the wait
# Look-ahead weighs every node that is left, up to ALL_UP_TO. Of more, it weighs the few that
# have the least aligned room to lose.
ALL_UP_TO, BEST_FEW = 64, 24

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

Stakes = Sequence[tuple[SizeIndex, float, float]]


class Ask(Struct, frozen=True):
    pod: PodRequest
    require: str | None = None  # "numa" or "l3"
    # By node: how far it goes against what the pod prefers. The lowest wins, before all else.
    penalties: Mapping[str, float] = {}
    # Nodes that have just rejected the same workload.
    avoid: Collection[str] = ()
    # Nodes where it would have to wait for another pod's binding to land.
    binding: Collection[str] = ()
    # A moved pod counts by its mean use, where that is above its requests.
    mean_millicpus: int = 0
    mean_memory_bytes: int = 0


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
    ask: Ask,
    offered: Collection[str],
    veto: Callable[[str], str | None] = lambda _: None,
) -> Choice:
    """The best of the offered nodes. `veto` may refuse a would-be winner, with a reason."""
    index, vetoed = fleet.index_for(ask.pod), dict[str, str]()
    stakes = size_stakes(fleet) if ask.pod.exclusive_cpus else []
    for allowed in _by_preference(ask, offered):
        for tier in sorted(tier for tier in index.tiers if tier.meets(ask.require)):
            while shortlist := _shortlist(fleet, ask, index, tier, allowed, vetoed):
                name = _cheapest(fleet, ask, index, tier, shortlist, stakes)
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


def why_refused(ask: Ask, index: SizeIndex, name: str) -> str | None:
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


def scores(fleet: Fleet, ask: Ask, offered: Collection[str]) -> dict[str, int]:
    """The same order as whole numbers from 0 to 10, for a scheduler that only takes advice."""
    index, keys = fleet.index_for(ask.pod), {}
    for node in (fleet.nodes[name] for name in offered if name in fleet.nodes):
        if (tier := index.outlooks[node.name].tier) and tier.meets(ask.require):
            keys[node.name] = tier, not has_headroom(ask, node), fit_cost(fleet, ask, node, tier)
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
    step = 10 / max(1, len(ranks) - 1)
    result = {name: round(10 - ranks[key] * step) for name, key in keys.items()}
    if ask.pod.exclusive_cpus and (best := choose(fleet, ask, offered).node):
        # Alignment must not be outvoted by a hair: a worse tier gets at most half the points.
        top = keys[best][0]
        result = {n: 4 + s // 2 if keys[n][0] == top else s // 3 for n, s in result.items()}
        result[best] = 10
    return {name: result.get(name, 0) for name in offered}


def _by_preference(ask: Ask, offered: Collection[str]) -> Iterator[Collection[str]]:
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
    ask: Ask,
    index: SizeIndex,
    tier: Tier,
    allowed: Collection[str],
    vetoed: Collection[str],
) -> list[Candidate]:
    def nodes() -> Iterator[Candidate]:
        return (fleet.nodes[n] for _, _, n in index.tiers[tier] if n in allowed and n not in vetoed)

    cpus, memory = _needs(ask)
    roomy = (
        n for n in nodes() if n.available_millicpus >= cpus and n.available_memory_bytes >= memory
    )
    found = list(islice(roomy, ALL_UP_TO + 1)) or list(islice(nodes(), ALL_UP_TO + 1))
    return found if len(found) <= ALL_UP_TO else found[:BEST_FEW]


def _cheapest(
    fleet: Fleet, ask: Ask, index: SizeIndex, tier: Tier, nodes: list[Candidate], stakes: Stakes
) -> str:
    """Steps 4 and 5."""
    best = float("inf"), ""
    for fit, name in sorted((fit_cost(fleet, ask, node, tier), node.name) for node in nodes):
        best = min(best, (fit + look_ahead(fleet.nodes[name], index, stakes, best[0] - fit), name))
        if not stakes:
            break
    return best[1]


def size_stakes(fleet: Fleet) -> Stakes:
    """Each size, with what one node that can align it is worth to lose, and to gain."""
    stakes = []
    for index, weight in fleet.wanted_sizes():
        gain = SCARCITY ** len(index.aligning)
        stakes.append((index, weight * (gain / SCARCITY + PLENTY), weight * (gain + PLENTY)))
    return sorted(stakes, key=lambda stake: (-stake[1], stake[0].size.millicpus))


def look_ahead(
    node: Candidate, index: SizeIndex, stakes: Stakes, to_beat: float = float("inf")
) -> float:
    """Sizes lost less sizes gained. It stops predicting once it cannot come below `to_beat`."""
    after = index.outlooks[node.name].after
    if after is None or not stakes:
        return 0.0
    left = len(after.cpus)
    signed = [(o, loss if o.outlooks[node.name].aligned else -gain) for o, loss, gain in stakes]
    # Start from the best case, in which all that could be gained is, and nothing is lost.
    cost = sum(stake for o, stake in signed if (stake < 0) == (o.size.exclusive_cpus <= left))
    for other, stake in signed:
        if cost > to_beat:
            break
        if other.size.exclusive_cpus <= left and not outlook(node.model, after, other.size).aligned:
            cost += abs(stake)
    return cost


def _needs(ask: Ask) -> tuple[int, int]:
    pod = ask.pod
    return max(pod.millicpus, ask.mean_millicpus), max(pod.memory_bytes, ask.mean_memory_bytes)


def has_headroom(ask: Ask, node: Candidate) -> bool:
    cpus, memory = _needs(ask)
    return node.available_millicpus >= cpus and node.available_memory_bytes >= memory


def distance(fleet: Fleet, ask: Ask, node: Candidate) -> float:
    cpus, memory = _needs(ask)
    return fleet.length(node.available_millicpus - cpus, node.available_memory_bytes - memory)


def fit_cost(fleet: Fleet, ask: Ask, node: Candidate, tier: Tier) -> float:
    cost = FIT_WEIGHT * distance(fleet, ask, node)
    wait = BINDING_COST if node.name in ask.binding else 0
    if fleet.spreads(tier):
        # A node that is short of room is best when it is least short, whatever the strategy.
        return wait - cost if has_headroom(ask, node) else wait + cost
    is_untouched = node.model and node.room and node.room.cpus.mask == node.model.pinnable
    return wait + cost + (OPENING_COST if is_untouched and ask.pod.exclusive_cpus else 0)
