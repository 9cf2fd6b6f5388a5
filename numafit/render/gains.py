"""The words and tables of `numafit report`, for the terminal and for one self-contained page."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape
from importlib.resources import files
from string import Template

from numafit.kube.quantity import counted, is_or_are
from numafit.phrases import first_few
from numafit.simulation.gains import Alternative, Gains, SettingsChange, Tally, Workload

Table = tuple[list[str], list[list[str]]]  # headings, of which `>` marks numbers, and rows

TITLES = {
    "today": "Today",
    "default_scheduler": "Default scheduler",
    "node_choice": "With node choice",
    "steering": "With steering",
    "kubelet_settings": "Other kubelet settings",
}
SIMULATED = (
    "Only today's figures are measured. The gains are simulated: the same pods arrive in the same"
    " order on the same machines, and a model of kubelet gives them CPUs."
)
METHOD = (
    "The default scheduler is simulated too, as the control: compare the other rows with it. It"
    " also places the pods under the other kubelet settings. Unpinned pods, and pods of DaemonSets"
    " or with volume claims, stay on their nodes. Node selectors, node affinity and taints count;"
    " pod affinity, spread constraints, and the numbers of devices and huge pages do not."
)


def summary(gains: Gains) -> str:
    today = gains.alternatives[0].running
    text = (
        f"{today.split:,} of {counted(today.pods, 'pinned pod')} on {counted(gains.nodes, 'node')}"
    )
    text += f" {is_or_are(today.split)} split across more L3 caches or NUMA nodes than necessary."
    if gains.history_since is not None:
        text += f" History adds {counted(gains.ended_pods, 'ended pod')}"
        text += f" since {_moment(gains.history_since)}."
    return text


def omissions(gains: Gains) -> list[str]:
    causes = dict.fromkeys(gains.nodes_left_out.values())
    lines = []
    for cause in causes:
        names = [name for name, why in gains.nodes_left_out.items() if why == cause]
        lines.append(f"Left out, since {cause}: {first_few(names)}.")
    if gains.ended_pods_left_out:
        lines.append(f"The earliest {gains.ended_pods_left_out} ended pods are left out.")
    return lines


def alternatives_table(gains: Gains) -> Table:
    def row(alternative: Alternative) -> list[str]:
        running, everything = alternative.running, alternative.with_history
        return [
            TITLES[alternative.name],
            "simulated" if alternative.simulated else "measured",
            _share(running),
            str(alternative.nodes_occupied),
            *([_share(everything)] if everything else []),
            str((everything or running).unplaced),
        ]

    history = [">With history"] if gains.ended_pods else []
    headings = ["", "", ">Split", ">Nodes", *history, ">Unplaced"]
    return headings, [row(alternative) for alternative in gains.alternatives]


def workloads_table(workloads: Iterable[Workload]) -> Table:
    def row(workload: Workload) -> list[str]:
        counts = [workload.split[name] for name in TITLES if name != "default_scheduler"]
        name = f"{workload.namespace}/{workload.workload}"
        return [name, str(workload.pods), *map(str, counts), workload.worst.shape]

    headings = ["Workload", ">Pods", ">Today", ">Choice", ">Steering", ">Settings", "Worst shape"]
    return headings, [row(workload) for workload in workloads]


def settings_lines(gains: Gains) -> list[str]:
    lines = [_describe_change(change) for change in gains.settings]
    return lines or ["No other kubelet settings that were tried do better than the present ones."]


def gains_html(gains: Gains, warnings: Sequence[str]) -> bytes:
    """It has no script and loads nothing, so that it can be mailed."""
    page = Template((files("numafit.render") / "gains.html").read_text(encoding="utf-8"))
    workloads = _table(workloads_table(gains.workloads)) if gains.workloads else "<p>None.</p>"
    return page.substitute(
        time=_moment(gains.time),
        summary=escape(summary(gains)),
        simulated=escape(SIMULATED),
        bars="".join(map(_bar, gains.alternatives)),
        alternatives=_table(alternatives_table(gains)),
        settings=_paragraphs(settings_lines(gains)),
        workloads=workloads,
        method=_paragraphs([METHOD, *omissions(gains), *warnings]),
    ).encode()


def _describe_change(change: SettingsChange) -> str:
    keys = ", ".join(f"{key}: {json.dumps(value)}" for key, value in change.kubelet.items())
    cost = f", which costs {counted(change.cpus_lost, 'CPU')} on each" if change.cpus_lost else ""
    return f"On {counted(change.nodes, 'node')} of {change.machine}, set {keys}{cost}."


def _share(tally: Tally) -> str:
    return "none" if tally.split_ratio is None else f"{tally.split} ({_percent(tally.split_ratio)})"


def _percent(ratio: float) -> str:
    return "<1%" if 0 < ratio < 0.01 else f"{ratio:.0%}"


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")


def _bar(alternative: Alternative) -> str:
    tally = alternative.running if alternative.running.pods else alternative.with_history
    ratio = tally.split_ratio if tally else None
    kind = "simulated" if alternative.simulated else "measured"
    return (
        f"<span>{TITLES[alternative.name]} <small>{kind}</small></span>"
        f'<span class="track"><span class="{kind}" style="width: {ratio or 0:.1%}"></span></span>'
        f"<b>{'?' if ratio is None else escape(_percent(ratio))}</b>"
    )


def _paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def _table(table: Table) -> str:
    headings, rows = table
    classes = [' class="number"' if heading.startswith(">") else "" for heading in headings]

    def line(tag: str, cells: Iterable[str]) -> str:
        pairs = zip(classes, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in pairs)

    head = line("th", (heading.lstrip(">") for heading in headings))
    return f"<section><table>{head}{''.join(line('td', row) for row in rows)}</table></section>"
