"""The extender's two ports: verbs for kube-scheduler, and read-only status for everyone else."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from numafit.api import extender_metrics
from numafit.api.exposition import CONTENT_TYPE
from numafit.api.pages import add_pages
from numafit.api.serve import json_reply, new_app
from numafit.errors import InputError
from numafit.extender import status
from numafit.extender.service import Extender
from numafit.extender.variability import MergedHistory
from numafit.extender.verbs import VERBS

MAX_REQUEST_BYTES = 64 << 20  # 5,000 whole Nodes, without nodeCacheCapable
_STARTING = "numafit is still reading the cluster"


def verbs_app(extender: Extender, requests: Counter[tuple[str, str]]) -> FastAPI:
    app = new_app("numafit extender verbs")

    def add(verb: Callable[[Extender, bytes], Awaitable[bytes]]) -> None:
        name = verb.__name__

        async def endpoint(request: Request) -> Response:
            try:
                body = await _body(request)
                if not extender.is_ready:
                    requests[name, "not_ready"] += 1
                    # Only a filter's reply has room for an error that the user will see.
                    return json_reply(
                        {"Error": _STARTING}, 200 if name in ("select", "filter") else 503
                    )
                reply = json_reply(await verb(extender, body))
            except (InputError, ClientDisconnect) as error:
                requests[name, "bad_request"] += 1
                too_large = isinstance(error, _TooLarge)
                return json_reply(
                    {"Error": f"numafit: bad request: {error}"}, 413 if too_large else 400
                )
            requests[name, "answered"] += 1
            return reply

        # A bare route: FastAPI's handling of parameters costs as much as a small cluster's choice.
        app.add_route(f"/{name}", endpoint, ["POST"])

    for verb in VERBS:
        add(verb)
    return app


class _TooLarge(InputError):
    def __init__(self) -> None:
        super().__init__(f"it is larger than the limit of {MAX_REQUEST_BYTES >> 20}MiB")


async def _body(request: Request) -> bytes:
    chunks, size = [], 0
    async for chunk in request.stream():
        # The rest is read and dropped, or the sender would see a reset instead of the reason.
        if (size := size + len(chunk)) <= MAX_REQUEST_BYTES:
            chunks.append(chunk)
    if size > MAX_REQUEST_BYTES:
        raise _TooLarge
    return b"".join(chunks)


def status_app(extender: Extender, requests: Counter[tuple[str, str]]) -> FastAPI:
    app, history = new_app("numafit extender"), MergedHistory(extender)

    def when_ready() -> None:
        if not extender.is_ready:
            problem = extender.api_problem
            raise HTTPException(503, f"{_STARTING}: {problem}" if problem else _STARTING)

    @app.get("/v1/cluster")
    async def cluster(brief: bool = False) -> Response:
        """Nodes and pods, whole enough to plan from. With `brief=true`, only the nodes' figures."""
        when_ready()
        return json_reply(await status.cluster_report(extender, brief))

    @app.get("/v1/explain/{namespace}/{name}")
    async def explain(namespace: str, name: str) -> Response:
        """Why a pod went to its node, or why it waits."""
        when_ready()
        for pod in reversed(extender.view.pods.values()):
            if pod.name == name and pod.namespace == namespace:
                return json_reply(status.explain(extender.decider, pod))
        raise HTTPException(404, f"there is no pod {namespace}/{name}")

    @app.get("/v1/variability")
    async def variability() -> Response:
        """Every agent's history, merged by the pods' real owners."""
        when_ready()
        return json_reply(await history.variability())

    @app.get("/metrics")
    async def metrics() -> Response:
        """Prometheus metrics."""
        health = extender_metrics.HEALTH.render([((), (extender, requests))])
        nodes = [((node.name,), node) async for node in status.node_reports(extender.view)]
        text = await asyncio.to_thread(extender_metrics.NODES.render, nodes)
        return Response(health + text, media_type=CONTENT_TYPE)

    @app.get("/healthz")
    async def healthz() -> Response:
        """200 while the process serves. Needs no token."""
        return json_reply({"status": "ok"})

    @app.get("/readyz")
    async def readyz() -> Response:
        """200 once the view is built, even if the API server is then away. Needs no token."""
        when_ready()
        return json_reply({"status": "ok", "api": "away" if extender.api_problem else "ok"})

    add_pages(app, "cluster")
    return app
