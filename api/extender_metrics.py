"""The extender's metrics. Series of nodes are made afresh for each scrape."""

from collections import Counter

from numafit.api.exposition import Family, Table, by_level
from numafit.extender.service import Extender
from numafit.scheduling.report import NodeReport

HEALTH = Table[tuple[Extender, Counter[tuple[str, str]]]](
    (),
    [
        Family(
            "numafit_predictions_total",
            "Predictions made when choosing a node, by what kubelet then did.",
            lambda h: (((k,), n) for k, n in h[0].view.predictions.items()),
            ("outcome",),
        ),
        Family(
            "numafit_extender_requests_total",
            "Calls from kube-scheduler.",
            lambda h: h[1].items(),
            ("verb", "outcome"),
        ),
        Family(
            "numafit_extender_reservations",
            "Pods given a node, and not yet bound.",
            lambda h: sum(flight.reserved for flight in h[0].view.flights()),
        ),
        Family(
            "numafit_extender_pods_in_flight",
            "Pinned pods that kubelet has yet to record.",
            lambda h: sum(1 for _ in h[0].view.flights()),
        ),
        Family(
            "numafit_extender_waiting_pods",
            "Pods that only numafit refuses.",
            lambda h: len(h[0].decider.waiting),
        ),
        Family(
            "numafit_extender_api_connected",
            "0 while answers come from the last view.",
            lambda h: h[0].api_problem is None,
        ),
    ],
)

NODES = Table[NodeReport](
    ("node",),
    [
        Family(
            "numafit_cluster_node_predictable",
            "1 if its next placement can be predicted.",
            lambda n: n.why_unpredictable is None,
        ),
        Family(
            "numafit_cluster_node_distrusted",
            "1 if the model keeps failing on it.",
            lambda n: n.distrusted,
        ),
        Family(
            "numafit_cluster_node_data_age_seconds",
            "Time since its agent last replied.",
            lambda n: n.age_seconds,
        ),
        Family(
            "numafit_cluster_node_free_cpus",
            "CPUs free after the pods in flight.",
            lambda n: n.free and len(n.free.cpus),
        ),
        Family(
            "numafit_cluster_node_free_fragmentation_ratio",
            "Fragmentation of those CPUs.",
            lambda n: by_level(n.free, lambda level: level.fragmentation),
            ("level",),
        ),
    ],
)

TABLES = (HEALTH, NODES)
