"""A device plugin (API v1beta1) that registers with a lab kubelet and offers imaginary devices.

Its devices are those of a JSON file, `{resource: {id: [NUMA nodes]}}`. One is unhealthy while a
file beside that, `unhealthy`, lists its ID.
"""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.lab.protobuf import encode, repeated

FOLDER = "/var/lib/kubelet/device-plugins"


def start_plugins(work):
    for resource, devices in json.loads((work / "devices.json").read_text()).items():
        arguments = resource, devices, work / "unhealthy"
        threading.Thread(target=_serve, args=arguments, daemon=True).start()


def _serve(resource, devices, unhealthy):
    def device(id, is_healthy):
        nodes = [encode((1, node)) for node in devices[id]]
        topology = [encode(*repeated(1, nodes))] if nodes else []
        return encode(
            (1, id), (2, "Healthy" if is_healthy else "Unhealthy"), *repeated(3, topology)
        )

    def list_and_watch(_, context):
        reported = None
        while context.is_active():
            sick = unhealthy.read_text().split() if unhealthy.exists() else []
            if sick != reported:
                reported = sick
                yield encode(*repeated(1, [device(id, id not in sick) for id in devices]))
            time.sleep(0.2)

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: encode((1, b""))),
    }
    # A starting kubelet deletes the sockets that it finds, so wait until its own answers.
    options = [("grpc.default_authority", "localhost"), ("grpc.max_reconnect_backoff_ms", 200)]
    kubelet = grpc.insecure_channel(f"unix://{FOLDER}/kubelet.sock", options)
    grpc.channel_ready_future(kubelet).result()

    endpoint = f"{resource.rpartition('/')[2]}.sock"
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), handlers=[handler])
    server.add_insecure_port(f"unix://{FOLDER}/{endpoint}")
    server.start()
    register = kubelet.unary_unary("/v1beta1.Registration/Register")
    register(encode((1, "v1beta1"), (2, endpoint), (3, resource)))
    server.wait_for_termination()
