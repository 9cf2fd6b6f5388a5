"""How commands reach a cluster, and the flags for that."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, TypeVar

import typer

from numafit.cli import options
from numafit.cli.groups import FlagGroup
from numafit.clients.endpoint import Credentials, is_url
from numafit.clients.kubernetes import Kubernetes
from numafit.clients.status import StatusPort
from numafit.errors import InputError
from numafit.inputs.sources import load_credentials

T = TypeVar("T")


@dataclass(frozen=True)
class Connection(FlagGroup):
    url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The status port; by default, through the API server."),
    ] = None
    kubeconfig: options.Kubeconfig = None
    context: options.Context = None
    numafit_namespace: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where numafit is installed, if that is unclear."),
    ] = None
    token_file: options.TokenFile = None
    ca_file: options.CaFile = None

    @property
    def is_given(self) -> bool:
        """Whether a flag says which cluster is meant."""
        return bool(self.url or self.kubeconfig or self.context)

    @cached_property
    def credentials(self) -> Credentials:
        return load_credentials(self.token_file, self.ca_file)

    def run(
        self, work: Callable[[StatusPort, Kubernetes | None], Awaitable[T]], needs_api: bool = False
    ) -> T:
        """With --url, the API server is left out unless it is needed, named or our own."""
        if self.url and not is_url(self.url):
            raise InputError(f"--url: {self.url!r} is not an http or https URL")
        credentials = self.credentials

        async def connected() -> T:
            async with AsyncExitStack() as stack:
                in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
                if self.url and not (needs_api or self.kubeconfig or self.context or in_a_pod):
                    return await work(StatusPort(self.url, credentials), None)
                api = await stack.enter_async_context(Kubernetes(self.kubeconfig, self.context))
                return await work(
                    StatusPort(self.url or api, credentials, self.numafit_namespace), api
                )

        return asyncio.run(connected())
