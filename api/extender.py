"""The extender's two ports: verbs for kube-scheduler, and read-only status for everyone else."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from fastapi import FastAPI, HTTPException, Request, Response
from msgspec.structs import replace
from prometheus_client import generate_latest
from starlette.requests import ClientDisconnect

from numafit.api import extender_metrics
from numafit.api.serve import json_reply, new_app
from numafit.api.status import STARTING, StatusSource, status_app
from numafit.errors import InputError
from numafit.extender import status
from numafit.extender.service import Extender
from numafit.extender.verbs import VERBS

MAX_REQUEST_BYTES = 64 << 20  # 5,000 whole Nodes, without nodeCacheCapable


def verbs_app(extender: Extender) -> FastAPI:
    app, requests = new_app("numafit extender verbs"), extender.requests

    def add(verb: Callable[[Extender, bytes], Awaitable[bytes]]) -> None:
        name = verb.__name__

        async def endpoint(request: Request) -> Response:
            try:
                body = await _body(request)
                extender.last_called = extender.mirror.clock()
                if not extender.is_ready:
                    requests[name, "not_ready"] += 1
                    # Not every verb's reply has room for an error that the user will see.
                    is_shown = name in ("select", "filter", "bind")
                    return json_reply({"Error": STARTING}, 200 if is_shown else 503)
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


def extender_status_app(extender: Extender) -> FastAPI:
    def own_metrics() -> bytes:
        health = extender_metrics.HEALTH.render([((), extender)])
        return health + generate_latest(extender.bind_seconds)

    source = StatusSource(
        extender.follower,
        partial(status.cluster_report, extender),
        partial(status.explain, extender.decider),
        lambda: extender.workers,
        extender.reservations.view,
        own_metrics,
    )
    app, one_at_a_time = status_app("numafit extender", source), asyncio.Lock()

    @app.get("/v1/steering")
    async def steering() -> Response:
        """The settings of steering, and whether the API server takes a spacer in a dry run."""
        source.check_ready()
        if (settings := status.steering(extender)) is None:
            raise HTTPException(404, "the extender runs without --steer")
        async with one_at_a_time:
            return json_reply(replace(settings, problem=await extender.spacers.try_one()))

    return app
