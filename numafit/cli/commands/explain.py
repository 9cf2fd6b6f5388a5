from typing import Annotated
from urllib.parse import quote

import typer
from rich.text import Text

from numafit.cli.connect import Connection
from numafit.cli.output import Output
from numafit.clients.kubernetes import Kubernetes
from numafit.clients.status import StatusPort
from numafit.kube.quantity import counted
from numafit.phrases import printable
from numafit.render.terminal.output import say, say_table, span, verdict
from numafit.scheduling.explain import Verdict
from numafit.scheduling.report import Explanation

_MOST_ROWS = 15


def command(
    connection: Connection,
    output: Output,
    pod: Annotated[str, typer.Argument(metavar="[NAMESPACE/]POD", help="The pod.")],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The pod's namespace.")
    ] = None,
) -> None:
    """Say why a pod went to its node and not to the others, or why it waits."""
    prefix, _, name = pod.removeprefix("pod/").rpartition("/")

    async def ask(status: StatusPort, api: Kubernetes | None) -> Explanation:
        where = prefix or namespace or (api.namespace if api else None) or "default"
        return await status.get(f"/v1/explain/{quote(where, '')}/{quote(name)}", Explanation)

    explanation = connection.run(ask)
    if output.is_data:
        output.print(explanation)
        return
    headline = Text.assemble(
        (printable(explanation.pod), "bold"),
        printable(f" is on {explanation.node}" if explanation.node else " has no node"),
    )
    if explanation.placement:
        headline += Text.assemble(
            f", CPUs {explanation.placement.cpus}, ", verdict(explanation.placement)
        )
    for cpus in explanation.spacers:
        headline += f", behind a spacer of {counted(cpus, 'CPU')}"
    say(headline + (f" (it requires {explanation.require})" if explanation.require else ""))
    if explanation.nodes:
        when = "When it was placed" if explanation.as_of == "decision" else "Now"
        say("", f"{when}, of {counted(explanation.offered, 'node')} with room:")
        chosen = explanation.node if explanation.as_of == "decision" else None
        best = next((v for v in explanation.nodes if v.node == chosen), explanation.nodes[0])
        rows = [_row(node, best, chosen) for node in explanation.nodes[:_MOST_ROWS]]
        say_table(("NODE", "WOULD GET", "L3", "NUMA", "OUTCOME"), rows)
    for note in explanation.notes:
        say("", note)


def _row(node: Verdict, best: Verdict, chosen: str | None) -> tuple[str | Text, ...]:
    outcome = "chosen" if node.node == chosen else _why_not(node, best)
    outcome += "".join(f", with a spacer of {cpus}" for cpus in node.spacers)
    outcome += f" ({node.detail})" if node.detail else ""
    if (placement := node.placement) is None:
        return node.node, "", "", "", outcome
    return node.node, str(placement.cpus), span(placement.l3), span(placement.numa), outcome


def _why_not(node: Verdict, best: Verdict) -> str:
    """The first step of the rule at which it falls behind."""
    if node.refused:
        return f"refused: {node.refused.replace('node(s)', 'a node')}"
    if node is best:
        return "the best"
    if node.penalty > best.penalty:
        return "the pod prefers other nodes"
    if node.placement is None and best.placement:
        return "cannot be predicted"
    if node.placement and best.placement and node.placement.excess > best.placement.excess:
        return "more split"
    if best.has_headroom and not node.has_headroom:
        return "too busy on its 20-minute means"
    if node.replicas > best.replicas:
        return "nearer to its fellow replicas"
    if node.cost == best.cost:
        return "as good, but later by name"
    if (node.cost or 0) < (best.cost or 0):
        return "passed over: approximate, still admitting, or it had rejected this workload"
    if (node.look_ahead or 0) > (best.look_ahead or 0):
        return "would use up scarce aligned room"
    if node.spacers and not best.spacers:
        return "not aligned as it stands"
    return "a worse fit"
