"""Every step of the rule for each node, for people. `choose` stops as soon as it knows."""

from collections.abc import Collection
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from numafit.kube.request import PodRequest
from numafit.kubelet.admission import predict
from numafit.machine.score import score
from numafit.scheduling import rule
from numafit.scheduling.costs import Costs, PendingPod, size_stakes
from numafit.scheduling.fit import Candidate, Tier
from numafit.scheduling.fleet import Fleet, Strategy

_MOST_NODES, _OF_EACH_TIER = 64, 4


class Situation(Struct, frozen=True):
    """Enough of a fleet to judge some of its nodes later, as they were."""

    strategy: Strategy
    scale: tuple[int, int]
    stakes: tuple[tuple[PodRequest, float, float], ...]
    nodes: tuple[Candidate, ...]

    def narrowed(self, ask: PendingPod) -> PendingPod:
        kept = {n.name: ask.penalties[n.name] for n in self.nodes if n.name in ask.penalties}
        return replace(ask, penalties=kept)


def situation(
    fleet: Fleet, ask: PendingPod, offered: Collection[str], chosen: str | None
) -> Situation:
    names = list(offered) if len(offered) <= _MOST_NODES else []
    if not names:
        for rows in fleet.index_for(ask.pod).tiers.values():
            names += [name for _, _, name in rows[:_OF_EACH_TIER] if name in offered]
        names += [chosen] if chosen else islice(offered, _MOST_NODES)
    nodes = tuple(fleet.nodes[name] for name in dict.fromkeys(names) if name in fleet.nodes)
    stakes = tuple((index.size, loss, gain) for index, loss, gain in size_stakes(fleet))
    return Situation(fleet.strategy, fleet.scale, stakes, nodes)


def judge(seen: Situation, ask: PendingPod) -> list[rule.Verdict]:
    """The best first."""
    fleet = Fleet(seen.strategy, seen.scale)
    for node in seen.nodes:
        fleet.put(node)
    stakes = [(fleet.index_for(size), loss, gain) for size, loss, gain in seen.stakes]
    index, costs, ranked = fleet.index_for(ask.pod), Costs(fleet, ask, stakes), []
    for node in seen.nodes:
        tier = index.outlooks[node.name].tier or Tier(blind=True)
        ahead = costs.look_ahead(node)
        cost = ahead + costs.fit(node, tier)
        verdict = rule.Verdict(
            node=node.name,
            refused=rule.why_refused(ask, index, node.name),
            detail=node.why_unpredictable,
            penalty=ask.penalties.get(node.name, 0.0),
            has_headroom=costs.has_headroom(node),
            look_ahead=round(ahead, 6),
            distance=round(costs.distance(node), 6),
            cost=round(cost, 6),
        )
        if node.model and node.room:
            told = predict(node.model, node.room, ask.pod)
            verdict = replace(
                verdict,
                detail=told.message or "; ".join(told.approximate) or None,
                placement=score(node.model.topology, told.cpus) if told.cpus else None,
                approximate=bool(told.approximate),
            )
        standing = verdict.refused is not None, verdict.penalty, node.name in ask.avoid, tier
        ranked.append(((*standing, not verdict.has_headroom, cost, node.name), verdict))
    return [verdict for _, verdict in sorted(ranked, key=lambda pair: pair[0])]
