"""Running tests in a network namespace of their own.

The API server's proxy refuses loopback addresses, so what it is to reach needs others.
"""

import os
import socket
import subprocess
import sys
import tempfile

import pytest

from tests.lab.kubelet import has_user_namespaces
from tests.lab.kubelet_inside import OWN_ADDRESS
from tests.support.programs import PROJECT

_POD_ADDRESSES = "198.51.100.0/24"  # the stub runtime's


def is_in_own_network():
    interfaces = [name for _, name in socket.if_nameindex()]
    return interfaces == ["lo"] and "INSIDE_NAMESPACE" in os.environ


def run_in_own_network(test_file):
    """There, `OWN_ADDRESS` and the address of every pod are this machine's."""
    if not has_user_namespaces():
        pytest.skip("user namespaces are missing")
    # The folder's path is short, since kubelet makes Unix sockets deep inside it.
    with tempfile.TemporaryDirectory() as folder:
        script = (
            "ip link set lo up",
            *(f"ip address add {address} dev lo" for address in (OWN_ADDRESS, _POD_ADDRESSES)),
            f"{sys.executable} -m pytest -qx --tb=short --basetemp {folder} {test_file}",
        )
        done = subprocess.run(
            ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", " && ".join(script)],
            cwd=PROJECT,
            env=os.environ | {"INSIDE_NAMESPACE": "1"},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout[-8000:]
