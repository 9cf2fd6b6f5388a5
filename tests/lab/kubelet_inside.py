"""Process 1 of a lab kubelet's namespaces: a pretend machine, a stub runtime and the kubelet."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.lab import cri_stub, device_plugin

# Kubelet refuses 127.0.0.1 as its own address. This one is set aside for documentation.
OWN_ADDRESS = "192.0.2.1"


def main(work, api_port, channel, *kubelet):
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run outside private namespaces with loopback only")
    _run("ip", "link", "set", "lo", "up")
    _run("ip", "address", "add", f"{OWN_ADDRESS}/32", "dev", "lo")
    with (
        socket.create_server(("127.0.0.1", int(api_port))) as listener,
        socket.socket(fileno=int(channel)) as outside,
    ):
        socket.send_fds(outside, [b"."], [listener.fileno()])

    for private in ("/run", "/var/lib", "/var/log"):
        _run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", private)
    # Kubelet keeps this folder in /var/lib/kubelet whatever its root is. The agent must see it.
    Path(device_plugin.FOLDER).mkdir(parents=True)
    _run("mount", "--no-mtab", "--bind", f"{work}/kubelet/device-plugins", device_plugin.FOLDER)
    if Path("/dev/kmsg").exists():
        _run("mount", "--no-mtab", "--bind", "/dev/null", "/dev/kmsg")
    _run("mount", "--no-mtab", "--bind", f"{work}/host/sys", "/sys")
    _run("mount", "--no-mtab", "--bind", f"{work}/proc", "/proc")

    runtime = cri_stub.serve("unix:///run/cri.sock")
    device_plugin.start_plugins(Path(work))
    Path("/run/empty").mkdir()  # kubelet's log clean-up can delete files in its working directory
    status = subprocess.call([*kubelet, f"--node-ip={OWN_ADDRESS}"], cwd="/run/empty")
    runtime.stop(None)
    return status


def _run(*command):
    subprocess.run(command, check=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
