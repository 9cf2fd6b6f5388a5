"""kube-scheduler's wire format, with and without `nodeCacheCapable`: bytes in, bytes out."""

from msgspec import Raw, Struct, field

from numafit.clients.objects import ApiPod, Metadata, cluster_pod
from numafit.errors import InputError
from numafit.extender.service import Extender
from numafit.kube.objects import ClusterPod
from numafit.render.json import decode, encode


class _Named(Struct):
    metadata: Metadata


class _NodeList(Struct):
    items: list[Raw] | None = None


class _Args(Struct, rename="pascal"):
    pod: ApiPod
    node_names: list[str] | None = None
    nodes: _NodeList | None = None


class _Uid(Struct):
    uid: str = field(name="UID")


class _MetaVictims(Struct, rename="pascal"):
    pods: list[_Uid] | None = None
    violations: int = field(default=0, name="NumPDBViolations")


class _Victims(Struct, rename="pascal"):
    pods: list[_Named] | None = None
    violations: int = field(default=0, name="NumPDBViolations")


class _PreemptArgs(Struct, rename="pascal"):
    pod: ApiPod
    node_name_to_victims: dict[str, _Victims] | None = None
    node_name_to_meta_victims: dict[str, _MetaVictims] | None = None


class _Request:
    def __init__(self, body: bytes) -> None:
        args = decode(body, _Args)
        self.pod = _pod(args.pod)
        self._nodes = None
        if args.node_names is not None:
            self.names = args.node_names
        elif args.nodes is not None:
            self._nodes = {
                decode(bytes(n), _Named).metadata.name: n for n in args.nodes.items or ()
            }
            self.names = list(self._nodes)
        else:
            raise InputError("the request has neither NodeNames nor Nodes")

    def reply(self, names: list[str], refusals: dict[str, str]) -> bytes:
        # "Unresolvable" keeps the scheduler from evicting pods where only we object.
        refused = {"FailedAndUnresolvableNodes": refusals}
        if self._nodes is None:
            return encode({"NodeNames": names, **refused})
        return encode({"Nodes": {"items": [self._nodes[name] for name in names]}, **refused})


async def select(extender: Extender, body: bytes) -> bytes:
    """A filter verb. For a pinned pod it returns one node, and reserves it."""
    request = _Request(body)
    if not request.pod.request.exclusive_cpus:
        return request.reply(request.names, {})
    choice = extender.decider.select(request.pod, set(request.names))
    await extender.until_next_in_line(request.pod.uid)
    return request.reply([choice.node] if choice.node else [], choice.refusals)


async def filter(extender: Extender, body: bytes) -> bytes:
    """A filter verb that only drops nodes, and reserves nothing."""
    request = _Request(body)
    is_pinned = request.pod.request.exclusive_cpus
    refusals = extender.decider.filter(request.pod, set(request.names)) if is_pinned else {}
    return request.reply([name for name in request.names if name not in refusals], refusals)


async def prioritize(extender: Extender, body: bytes) -> bytes:
    """Scores from 0 to 10."""
    request = _Request(body)
    scores = extender.decider.prioritize(request.pod, set(request.names))
    return encode([{"Host": name, "Score": scores[name]} for name in request.names])


async def preempt(extender: Extender, body: bytes) -> bytes:
    """Keeps only the nodes that would take the pod once their victims are gone."""
    args = decode(body, _PreemptArgs)
    victims = args.node_name_to_meta_victims or {
        name: _MetaVictims([_Uid(pod.metadata.uid) for pod in told.pods or ()], told.violations)
        for name, told in (args.node_name_to_victims or {}).items()
    }
    uids = {name: [pod.uid for pod in told.pods or ()] for name, told in victims.items()}
    accepted = extender.decider.preempt(_pod(args.pod), uids)
    return encode({"NodeNameToMetaVictims": {name: victims[name] for name in accepted}})


def _pod(pod: ApiPod) -> ClusterPod:
    if not pod.metadata.uid:
        raise InputError("the Pod has no metadata.uid")
    return cluster_pod(pod)


VERBS = (select, filter, prioritize, preempt)
