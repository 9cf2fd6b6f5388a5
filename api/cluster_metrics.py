"""The fleet's metrics, which need no scheduler. They are made afresh for each scrape."""

from numafit.api.exposition import Family, Table, by_level
from numafit.scheduling.report import NodeReport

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

TABLES = (NODES,)
