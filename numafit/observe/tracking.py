"""What happened between two looks at a node, as placements and events."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numafit.observe.history import Event, Placement
from numafit.observe.node import Container, Finding, Node, Pod
from numafit.observe.pinning import own_cpus
from numafit.observe.workload import workload_of

# These hold for a moment in every pod that is starting.
_SLOW_FINDINGS = ("stranded_cpus", "cpuset_mismatch")
_SETTLED_SECONDS = 20
_NAMELESS_SECONDS = 10


class Known(Struct, frozen=True):
    """What has been told already, besides the running placements. It is stored with them."""

    findings: tuple[Finding, ...] = ()
    oom_kills: dict[str, int] = {}  # by pod UID
    stopped: dict[int, float] = {}  # by placement: since when its container awaits a restart
    nameless: dict[str, float] = {}  # by container id: since when it awaits its name


class Step(Struct, frozen=True):
    updated: list[Placement]  # running ones whose counters have moved
    events: list[Event]  # `placed` and `ended` carry the placements to add and to close
    known: Known


def track(
    running: Sequence[Placement], known: Known, node: Node, now: float, away_since: float | None
) -> Step:
    """`away_since` is given on the first look, and is the time of the last one before it."""
    pods = {pod.uid: pod for pod in node.pods}
    updated, events, stopped, accounted = [], [], {}, set()
    for placement in running:
        pod = pods.get(placement.pod_uid)
        container = pod and _container_of(placement, pod)
        if pod and container and own_cpus(container) in (None, placement.cpus):
            accounted.add(container.id)
            if (current := _refreshed(placement, pod, container)) != placement:
                updated.append(current)
            continue
        since = known.stopped.get(placement.id, now if away_since is None else away_since)
        if pod and not container and _may_restart(placement, pod, node):
            stopped[placement.id] = since
            continue
        closed = replace(
            placement,
            ended=max(since, placement.started),
            ended_estimated=away_since is not None,
            cpuset_changed=placement.cpuset_changed or container is not None,
        )
        events.append(_about("ended", now, closed))

    moved = {e.placement.container_id: e.placement for e in events if e.placement}
    nameless = {}
    for pod, container in ((p, c) for p in node.pods for c in p.containers):
        before = moved.get(container.id)
        if container.id in accounted or not (container.placement or before):
            continue
        if container.name is None and node.names_visible and away_since is None:
            nameless[container.id] = known.nameless.get(container.id, now)
            if now - nameless[container.id] < _NAMELESS_SECONDS:
                continue
        new = _opened(node, pod, container, now, before, away_since)
        if before:
            change = _about("cpuset_changed", now, before)
            events.append(
                replace(change, placement=new, previous_cpus=before.cpus, cpus=own_cpus(container))
            )
        if new:
            events.append(_about("placed", now, new))

    findings = tuple(_told_findings(node, pods, known, now))
    events += _finding_events(node, pods, known.findings, findings, now)
    kills = {uid: max(p.oom_kills or 0, known.oom_kills.get(uid, 0)) for uid, p in pods.items()}
    for uid, count in kills.items():
        if more := count - known.oom_kills.get(uid, 0):
            events.append(replace(_of_pod("oom_kill", now, node, pods[uid]), oom_kills=more))
    kills = {uid: count for uid, count in kills.items() if count}
    return Step(updated, events, Known(findings, kills, stopped, nameless))


def _container_of(placement: Placement, pod: Pod) -> Container | None:
    for container in pod.containers:
        same_name = container.name is not None and container.name == placement.container
        if same_name or container.id == placement.container_id:
            return container
    return None


def _may_restart(placement: Placement, pod: Pod, node: Node) -> bool:
    """A crashed container keeps its CPUs. So does an init container, but others follow it."""
    record = node.kubelet.cpu_record
    entry = record and record.entries.get(pod.uid, {}).get(placement.container or "")
    was_followed = pod.started > placement.started + 1 and not placement.restarts
    return entry == placement.cpus and not was_followed


def _opened(
    node: Node,
    pod: Pod,
    container: Container,
    now: float,
    before: Placement | None,
    away_since: float | None,
) -> Placement | None:
    if container.placement is None:
        return None
    started = None if before else container.started
    placement = Placement(
        node=node.name,
        pod_uid=pod.uid,
        container_id=container.id,
        workload=pod.name and workload_of(pod.name, node.name),
        cpus=container.placement.cpus,
        score=container.placement,
        started=min(started or now, now),
        started_estimated=started is None and away_since is not None,
        cpuset_changed=before is not None,
    )
    return _refreshed(placement, pod, container)


def _refreshed(placement: Placement, pod: Pod, container: Container) -> Placement:
    def most(*amounts: int | None) -> int | None:
        return max((amount for amount in amounts if amount is not None), default=None)

    return replace(
        placement,
        namespace=pod.namespace or placement.namespace,
        pod=pod.name or placement.pod,
        container=container.name or placement.container,
        container_id=container.id,
        restarts=placement.restarts + (container.id != placement.container_id),
        cpu_seconds=container.cpu_seconds,
        memory_peak_bytes=most(
            placement.memory_peak_bytes, container.memory_peak_bytes, container.memory_bytes
        ),
        remote_memory_peak_bytes=most(
            placement.remote_memory_peak_bytes, container.remote_memory_bytes
        ),
        oom_kills=most(
            placement.oom_kills,
            container.oom_kills,
            # On cgroup v2 a kill takes the container's own count with it.
            pod.oom_kills if len(pod.containers) == 1 else None,
        ),
        block_io=container.block_io,
        process_io=container.process_io,
    )


def _about(kind: str, now: float, placement: Placement) -> Event:
    return Event(
        type=kind,
        time=now,
        node=placement.node,
        pod_uid=placement.pod_uid,
        namespace=placement.namespace,
        pod=placement.pod,
        container=placement.container,
        workload=placement.workload,
        cpus=placement.cpus,
        placement=placement,
    )


def _of_pod(kind: str, now: float, node: Node, pod: Pod) -> Event:
    return Event(
        type=kind,
        time=now,
        node=node.name,
        pod_uid=pod.uid,
        namespace=pod.namespace,
        pod=pod.name,
        workload=pod.name and workload_of(pod.name, node.name),
    )


def _told_findings(node: Node, pods: dict[str, Pod], known: Known, now: float) -> Iterator[Finding]:
    told = {finding.identity: finding for finding in known.findings}
    for finding in node.findings:
        pod = pods[finding.pod_uid]
        is_starting = abs(now - pod.started) < _SETTLED_SECONDS
        awaits_name = node.names_visible and any(c.name is None for c in pod.containers)
        if earlier := told.get(finding.identity):
            yield earlier
        elif not awaits_name and not (is_starting and finding.kind in _SLOW_FINDINGS):
            yield finding


def _finding_events(
    node: Node,
    pods: dict[str, Pod],
    before: Sequence[Finding],
    after: Sequence[Finding],
    now: float,
) -> Iterator[Event]:
    for kind, these, others in (
        ("finding_cleared", before, after),
        ("finding_raised", after, before),
    ):
        unchanged = {finding.identity for finding in others}
        for finding in (finding for finding in these if finding.identity not in unchanged):
            namespace, slash, name = finding.pod.partition("/")
            gone = Pod(
                uid=finding.pod_uid,
                qos="",
                namespace=namespace if slash else None,
                name=name or None,
            )
            event = _of_pod(kind, now, node, pods.get(finding.pod_uid, gone))
            yield replace(event, container=finding.container, finding=finding)
