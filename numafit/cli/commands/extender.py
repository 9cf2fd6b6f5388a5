import asyncio
import gc
import logging
import resource
from typing import Annotated

import typer

from numafit.cli import options
from numafit.clients.endpoint import Credentials, is_url
from numafit.errors import InputError
from numafit.inputs.token import read_token
from numafit.kube.spacer import MAX_SPACER_CPUS

log = logging.getLogger(__name__)


def command(
    logs: options.Logs,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    port: Annotated[
        int, typer.Option(min=1, max=65_535, metavar="PORT", help="For the verbs, on 127.0.0.1.")
    ] = 9821,
    status_host: options.Host = "127.0.0.1",
    status_port: options.Port = 9822,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=URL", help="An agent; repeatable. Replaces discovery."),
    ] = None,
    agent_namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Discover agents only in this namespace.")
    ] = None,
    strategy: options.StrategyFlag = "pack",
    scheduler_name: Annotated[
        str, typer.Option(metavar="NAME", help="The schedulerName that reaches us, for plans.")
    ] = "numafit",
    steer: Annotated[
        bool, typer.Option("--steer", help="Bind pods, steer kubelet with spacers, place gangs.")
    ] = False,
    spacer_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="Where spacers are created.")
    ] = "numafit-spacers",
    spacer_priority_class: Annotated[
        str | None, typer.Option(metavar="NAME", help="A PriorityClass below -10, for spacers.")
    ] = None,
    max_spacer_cpus: options.MaxSpacer = MAX_SPACER_CPUS,
    token_file: options.TokenFile = None,
    ca_file: options.CaFile = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
) -> None:
    """Choose nodes for kube-scheduler, by predicting each kubelet's CPUs."""
    # Imported here, so that `numafit --help` does not wait for them.
    import uvloop

    from numafit.api.extender import extender_status_app, verbs_app
    from numafit.api.serve import Listener, serve
    from numafit.cli.serving import listener
    from numafit.clients.agents import Agents
    from numafit.clients.kubernetes import Kubernetes
    from numafit.cluster.follower import Discovery
    from numafit.extender.service import Extender, ExtenderSettings

    scheme = "https" if ca_file else "http"
    settings = ExtenderSettings(
        strategy,
        scheduler_name,
        Discovery(_agents(agent or []), agent_namespace, scheme),
        max_spacer_cpus if steer else 0,
        spacer_namespace,
        spacer_priority_class,
    )
    status = listener(status_host, status_port, tls_cert, tls_key, token_file)
    credentials = Credentials(read_token(token_file) if token_file else None, ca_file)
    _raise_open_file_limit()
    logs.start()

    async def run() -> None:
        async with Kubernetes(kubeconfig, context) as api, Agents(credentials) as agents:
            extender = Extender(api, agents, settings)
            apps = [
                (verbs_app(extender), Listener("127.0.0.1", port)),
                (extender_status_app(extender), status),
            ]
            # A full collection would walk the whole view, and little of it is ever garbage.
            gc.freeze()
            gc.set_threshold(20_000, 20, 50)
            serving = asyncio.create_task(serve(apps, lambda: None, announce))
            following = asyncio.create_task(extender.run())
            done, pending = await asyncio.wait((serving, following), return_when="FIRST_COMPLETED")
            for task in pending:
                task.cancel()
            await asyncio.wait(pending or done)
            done.pop().result()

    def announce() -> None:
        log.info("verbs on 127.0.0.1:%d, status on %s:%d", port, status_host, status_port)

    uvloop.run(run())


def _agents(pairs: list[str]) -> dict[str, str]:
    agents = {}
    for pair in pairs:
        node, _, url = pair.partition("=")
        if not node or not is_url(url):
            raise InputError(f"--agent: {pair!r} is not NODE=URL")
        agents[node] = url.rstrip("/")
    return agents


def _raise_open_file_limit() -> None:
    """Each node is one open connection."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 20 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
