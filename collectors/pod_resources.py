"""Kubelet's pod-resources API, v1: every healthy device, and those of running containers.

Field numbers are those of k8s.io/kubelet/pkg/apis/podresources/v1/api.proto.
"""

import time
from collections.abc import Iterable

from numafit.collectors.protobuf import Message
from numafit.errors import InputError
from numafit.kubelet.records import MAX_NUMA_NODES, DeviceNodes

SOCKET = "pod-resources/kubelet.sock"  # in kubelet's root

_TIMEOUT_SECONDS = 2.0
_RATE_LIMIT_PAUSES = (0.02, 0.1)  # kubelet allows 100 calls a second, from all its clients together


class PodResources:
    def __init__(self, socket: str) -> None:
        # Only a node that has device plugins pays for it.
        import grpc  # type: ignore[import-untyped]

        self.socket = socket
        options = [
            ("grpc.default_authority", "localhost"),
            ("grpc.enable_http_proxy", 0),
            ("grpc.initial_reconnect_backoff_ms", 200),
            ("grpc.max_reconnect_backoff_ms", 1000),
        ]
        self._channel = grpc.insecure_channel(f"unix:{socket}", options)

    def allocatable(self) -> DeviceNodes:
        return parse_allocatable(self._call("GetAllocatableResources"))

    def assigned(self) -> dict[tuple[str, str], dict[str, DeviceNodes]]:
        return parse_list(self._call("List"))

    def _call(self, method: str, pauses: tuple[float, ...] = _RATE_LIMIT_PAUSES) -> bytes:
        import grpc

        call = self._channel.unary_unary(f"/v1.PodResourcesLister/{method}")
        try:
            return bytes(call(b"", timeout=_TIMEOUT_SECONDS))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED or not pauses:
                raise InputError(f"{self.socket}: {method}: {error.code().name}") from error
        time.sleep(pauses[0])
        return self._call(method, pauses[1:])


def parse_allocatable(reply: bytes) -> DeviceNodes:
    return _devices(Message(reply).children(1))


def parse_list(reply: bytes) -> dict[tuple[str, str], dict[str, DeviceNodes]]:
    """By namespace and pod name, then by container. Finished init containers are not listed."""
    pods = {}
    for pod in Message(reply).children(1):
        containers = {each.text(1): _devices(each.children(2)) for each in pod.children(3)}
        if held := {name: devices for name, devices in containers.items() if devices}:
            pods[pod.text(2), pod.text(1)] = held
    return pods


def _devices(entries: Iterable[Message]) -> DeviceNodes:
    """A device on two NUMA nodes has an entry for each."""
    devices: DeviceNodes = {}
    for entry in entries:
        nodes = [node.numbers[1] for node in entry.child(3).children(1)]
        for id in entry.texts(2):
            key = entry.text(1), id
            # A plugin that passes on sysfs's -1 means "none", and that arrives as 2**64 - 1.
            known = {*devices.get(key, ()), *(node for node in nodes if node < MAX_NUMA_NODES)}
            devices[key] = tuple(sorted(known))
    return devices
