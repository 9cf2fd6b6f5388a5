"""The extender's own metrics."""

from collections import Counter

from numafit.api.exposition import Family, Series, Table
from numafit.extender.service import Extender
from numafit.extender.status import count_reserved


def _pods_in_flight(extender: Extender) -> int:
    bound = sum(len(node.in_flight) for node in extender.mirror.nodes.values())
    return bound + len(extender.reservations.by_pod)


def _waiting_gangs(extender: Extender) -> Series:
    reasons = Counter(dict.fromkeys(("incomplete", "mixed_sizes", "no_room", "backing_off"), 0))
    reasons.update(gang.reason for gang in extender.decider.gangs.reports() if not gang.reserved)
    return (((reason,), count) for reason, count in reasons.items())


HEALTH = Table[Extender](
    (),
    [
        Family(
            "numafit_predictions_total",
            "Predictions made when choosing a node, by what kubelet then did.",
            lambda e: (((outcome,), count) for outcome, count in e.predictions.outcomes.items()),
            ("outcome",),
        ),
        Family(
            "numafit_extender_requests_total",
            "Calls from kube-scheduler.",
            lambda e: e.requests.items(),
            ("verb", "outcome"),
        ),
        Family(
            "numafit_extender_reservations",
            "Pods given a node, and not yet bound.",
            lambda e: count_reserved(e.reservations),
        ),
        Family(
            "numafit_extender_pods_in_flight",
            "Pinned pods that kubelet has yet to record.",
            _pods_in_flight,
        ),
        Family(
            "numafit_extender_waiting_pods",
            "Pods that only numafit refuses.",
            lambda e: len(e.decider.waiting.by_pod),
        ),
        Family(
            "numafit_extender_unattended_pods",
            "Pods that wait for our kube-scheduler, while it seems to be down.",
            lambda e: e.unattended_pods(),
        ),
        Family(
            "numafit_extender_api_connected",
            "0 while answers come from the last view.",
            lambda e: e.follower.api_problem is None,
        ),
        Family("numafit_spacers_total", "Spacers created.", lambda e: e.spacers.created),
        Family("numafit_spacers", "Spacers that exist now.", lambda e: len(e.mirror.spacers)),
        Family(
            "numafit_spacer_failures_total",
            "Pods that could not be steered, by what became of their spacer.",
            lambda e: (((reason,), count) for reason, count in e.spacers.failures.items()),
            ("reason",),
        ),
        Family(
            "numafit_gangs_waiting",
            "Gangs that wait, and hold nothing.",
            _waiting_gangs,
            ("reason",),
        ),
        Family(
            "numafit_gang_unbound_members",
            "Members that a gang has yet to have bound.",
            lambda e: (
                ((gang.namespace, gang.name, gang.reason), gang.size - gang.bound)
                for gang in e.decider.gangs.reports()
            ),
            ("namespace", "gang", "reason"),
        ),
    ],
)

TABLES = (HEALTH,)
