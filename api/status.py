"""The status port: the cluster's nodes, pods, history and metrics. It only reads."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Response

from numafit.api import cluster_metrics
from numafit.api.exposition import CONTENT_TYPE
from numafit.api.pages import add_pages
from numafit.api.serve import add_healthz, json_reply, new_app
from numafit.cluster import status
from numafit.cluster.follower import Follower
from numafit.cluster.history import MergedHistory
from numafit.cluster.status import ClusterQuery, Viewer, unreserved
from numafit.kube.objects import ClusterPod
from numafit.liveness import Worker
from numafit.scheduling.report import ClusterReport, Explanation

STARTING = "numafit is still reading the cluster"


@dataclass(frozen=True)
class StatusSource:
    """A mirror's follower, and whatever the process around it adds."""

    follower: Follower
    report: Callable[[ClusterQuery], Awaitable[ClusterReport]]
    explain: Callable[[ClusterPod], Explanation]
    workers: Callable[[], Iterable[Worker]]
    viewer: Viewer = unreserved
    own_metrics: Callable[[], bytes] = bytes

    def check_ready(self) -> None:
        if not self.follower.ready.is_set():
            problem = self.follower.api_problem
            raise HTTPException(503, f"{STARTING}: {problem}" if problem else STARTING)


def status_app(title: str, source: StatusSource) -> FastAPI:
    follower, mirror = source.follower, source.follower.mirror
    app, history = new_app(title), MergedHistory(mirror, follower.agents, follower.agent_urls)

    @app.get("/v1/cluster")
    async def cluster(
        brief: bool = False,
        cpus: Annotated[int | None, Query(ge=1, le=status.MAX_POD_CPUS)] = None,
        tolerate: bool = False,
        search: str = "",
        worst: Annotated[int, Query(ge=0, le=10_000)] = ClusterQuery.worst,
    ) -> Response:
        """Nodes and pods, whole enough to plan from. With `brief=true`, only the nodes' figures."""
        source.check_ready()
        return json_reply(await source.report(ClusterQuery(brief, cpus, tolerate, search, worst)))

    @app.get("/v1/nodes/{name}")
    async def node(name: str) -> Response:
        """One node's machine, and the CPUs of its pinned pods."""
        source.check_ready()
        view = source.viewer(mirror.nodes[name]) if name in mirror.nodes else None
        if picture := view and status.node_picture(view):
            return json_reply(picture)
        raise HTTPException(404, f"the CPUs of {name} are unknown" if view else f"no node {name}")

    @app.get("/v1/explain/{namespace}/{name}")
    async def explain(namespace: str, name: str) -> Response:
        """Why a pod went to its node, or why it waits."""
        source.check_ready()
        for pod in reversed(mirror.pods.values()):
            if pod.name == name and pod.namespace == namespace:
                return json_reply(source.explain(pod))
        raise HTTPException(404, f"there is no pod {namespace}/{name}")

    @app.get("/v1/placements")
    async def placements() -> Response:
        """The latest placements of all agents, with the pods' real workloads."""
        source.check_ready()
        return json_reply(await history.placements())

    @app.get("/v1/variability")
    async def variability() -> Response:
        """Every agent's history, merged by the pods' real owners."""
        source.check_ready()
        return json_reply(await history.variability())

    @app.get("/metrics")
    async def metrics() -> Response:
        """Prometheus metrics."""
        own, now = source.own_metrics(), mirror.clock()
        own += cluster_metrics.MIRROR.render([((), follower)])
        nodes = [
            ((view.node.name,), status.node_report(view, list(status.pinned_pods(view.node)), now))
            async for view in status.node_views(mirror, source.viewer)
        ]
        text = await asyncio.to_thread(cluster_metrics.NODES.render, nodes)
        return Response(own + text, media_type=CONTENT_TYPE)

    @app.get("/readyz")
    async def readyz() -> Response:
        """200 once the view is built, even if the API server is then away. Needs no token."""
        source.check_ready()
        return json_reply({"status": "ok", "api": "away" if follower.api_problem else "ok"})

    add_healthz(app, source.workers)
    add_pages(app, "cluster")
    return app


def observer_app(follower: Follower) -> FastAPI:
    async def report(query: ClusterQuery) -> ClusterReport:
        return await status.cluster_report(follower.mirror, follower.api_problem, query)

    explain = partial(status.explain_without_scheduler, follower.mirror)
    source = StatusSource(follower, report, explain, lambda: follower.workers)
    return status_app("numafit observer", source)
