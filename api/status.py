"""The status port: the cluster's nodes, pods, history and metrics. It only reads."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from fastapi import FastAPI, HTTPException, Response

from numafit.api import cluster_metrics
from numafit.api.exposition import CONTENT_TYPE
from numafit.api.pages import add_pages
from numafit.api.serve import add_healthz, json_reply, new_app
from numafit.cluster.follower import Follower
from numafit.cluster.status import Viewer, node_report, node_views, unreserved
from numafit.cluster.variability import MergedHistory
from numafit.liveness import Worker
from numafit.scheduling.report import ClusterReport

STARTING = "numafit is still reading the cluster"


@dataclass(frozen=True)
class StatusSource:
    """A mirror's follower, and whatever the process around it adds."""

    follower: Follower
    report: Callable[[bool], Awaitable[ClusterReport]]  # given whether to be brief
    workers: Callable[[], Iterable[Worker]]
    viewer: Viewer = unreserved
    own_metrics: Callable[[], bytes] = bytes

    def check_ready(self) -> None:
        if not self.follower.ready.is_set():
            problem = self.follower.api_problem
            raise HTTPException(503, f"{STARTING}: {problem}" if problem else STARTING)


def status_app(title: str, source: StatusSource) -> FastAPI:
    follower, mirror = source.follower, source.follower.mirror
    app, history = new_app(title), MergedHistory(follower)

    @app.get("/v1/cluster")
    async def cluster(brief: bool = False) -> Response:
        """Nodes and pods, whole enough to plan from. With `brief=true`, only the nodes' figures."""
        source.check_ready()
        return json_reply(await source.report(brief))

    @app.get("/v1/variability")
    async def variability() -> Response:
        """Every agent's history, merged by the pods' real owners."""
        source.check_ready()
        return json_reply(await history.variability())

    @app.get("/metrics")
    async def metrics() -> Response:
        """Prometheus metrics."""
        own, now = source.own_metrics(), mirror.clock()
        views = node_views(mirror, source.viewer)
        nodes = [((view.node.name,), node_report(view, now)) async for view in views]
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
