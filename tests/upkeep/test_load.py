"""What a pod counts for on its node."""

import pytest

from numafit.agent.usage import UsageWindows
from tests.support.hosts import write
from tests.support.views import pod

INFEASIBLE = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}


def test_page_cache_is_not_load(tree):
    uid = tree.kubelet().add_pod("reader", "4-7")
    stat = f"anon {1 << 30}\nactive_file 0\ninactive_file {9 << 30}"
    write(tree.pod_folder(uid), {"memory.current": 10 << 30, "memory.stat": stat})
    windows, node = UsageWindows(), tree.scan()
    windows.sample(node, 0)
    windows.sample(node, 30)
    assert windows.applied(node).usage.memory_bytes == 1 << 30
    assert node.pods[0].memory_bytes == 10 << 30


@pytest.mark.parametrize(
    ("wanted", "running", "more", "counted"),
    [
        (2, 8, {}, 8),
        (8, 2, {}, 8),
        (8, 2, {"conditions": [INFEASIBLE]}, 2),
        (8, 2, {"resize": "Infeasible"}, 2),
        (8, 2, {"conditions": [INFEASIBLE | {"reason": "Deferred"}]}, 8),
    ],
)
def test_a_resized_pod_counts_as_the_scheduler_counts_it(wanted, running, more, counted):
    amounts = {"cpu": str(running), "memory": f"{running}Gi"}
    container = {
        "name": "app",
        "resources": {"requests": amounts, "limits": amounts},
        "allocatedResources": amounts,
    }
    request = pod("p", wanted, f"{wanted}Gi", {"containerStatuses": [container]} | more).request
    assert (request.exclusive_cpus, request.memory_bytes) == (counted, counted << 30)
