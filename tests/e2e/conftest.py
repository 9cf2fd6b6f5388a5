import pytest

from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A control plane for each file, with the chart installed and nothing started."""
    with ControlPlane(tmp_path_factory.mktemp("lab")) as plane:
        yield Cluster(plane)
