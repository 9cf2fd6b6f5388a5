"""What is missing in a cluster. Agents are asked through the API server, as kubectl would."""

import asyncio
from collections import defaultdict

from msgspec.structs import replace

from numafit.clients.endpoint import Credentials
from numafit.clients.kubernetes import ApiError, Kubernetes
from numafit.clients.objects import ApiNode, ApiPod
from numafit.clients.status import StatusPort
from numafit.errors import InputError
from numafit.kube.objects import AGENT_LABELS
from numafit.observe.checkup import Check, check, check_node
from numafit.render.node import parse_node
from numafit.scheduling.report import ClusterReport

_AGENTS_AT_ONCE = 16


async def check_cluster(
    status: StatusPort, api: Kubernetes | None, credentials: Credentials
) -> list[Check]:
    """A check that comes out alike on many nodes is listed once."""
    found = await _ask_agents(api, credentials) if api else []
    try:
        report = await status.get("/v1/cluster?brief=true", ClusterReport)
    except InputError as error:
        fix = "set scheduler.enabled=true to have pods placed, or see the extender's log"
        found.append((None, Check("scheduler", "warn" if api else "fail", str(error), fix)))
    else:
        fix = "see the extender's log, and its service account's rights"
        found.append(
            (
                None,
                check(
                    "scheduler",
                    report.is_current,
                    "the extender is ready",
                    "; ".join(report.warnings),
                    fix,
                ),
            )
        )
        for node in report.nodes:
            fix = "check the node's agent, and that no NetworkPolicy keeps the extender from it"
            why = node.why_unpredictable
            found.append(
                (
                    node.name,
                    check(
                        "extender",
                        not why,
                        "it can predict the node",
                        f"cannot predict: {why}",
                        fix,
                        "warn",
                    ),
                )
            )
    nodes = defaultdict[Check, list[str]](list)
    for name, result in found:
        nodes[result] += [name] if name else []
    return [replace(result, nodes=tuple(sorted(names))) for result, names in nodes.items()]


async def _ask_agents(api: Kubernetes, credentials: Credentials) -> list[tuple[str | None, Check]]:
    selector = ",".join(f"{key}={value}" for key, value in AGENT_LABELS.items())
    pods = {
        p.spec.node_name: p for p in await api.list("/api/v1/pods", ApiPod, labelSelector=selector)
    }
    slots = asyncio.Semaphore(_AGENTS_AT_ONCE)

    async def ask(node: str) -> list[Check]:
        if (pod := pods.get(node)) is None:
            fix = "install the chart; see agent.tolerations, and the namespace's Pod Security label"
            return [Check("agent", "fail", "no agent's pod is on the node", fix)]
        port = next((port for c in pod.spec.containers for port in c.ports), None)
        scheme, number = (
            ("https" if port.name == "https" else "http", port.container_port)
            if port
            else ("http", 9820)
        )
        meta = pod.metadata
        path = f"/api/v1/namespaces/{meta.namespace}/pods/{scheme}:{meta.name}:{number}"
        try:
            async with slots:
                body = await api.request(
                    "GET", f"{path}/proxy/v1/node", headers=credentials.headers
                )
            return [Check("agent", "ok", "the agent answers"), *check_node(parse_node(body))]
        except InputError as error:
            code = error.status if isinstance(error, ApiError) else None
            fix = {
                401: "give its token with --token-file",
                403: "you need `get` on pods/proxy",
            }.get(code or 0, "see its log, or let the API server in with networkPolicy.agentFrom")
            detail = f"the agent is unreachable (status {code}, pod {pod.status.phase})"
            return [Check("agent", "fail", detail, fix)]

    names = [node.metadata.name for node in await api.list("/api/v1/nodes", ApiNode)]
    answers = await asyncio.gather(*map(ask, names))
    return [
        (name, result) for name, results in zip(names, answers, strict=True) for result in results
    ]
