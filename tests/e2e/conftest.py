import pytest

from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane
from tests.support.browser import running_chromium, watched_page


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A control plane for each file, with the chart installed and nothing started."""
    with ControlPlane(tmp_path_factory.mktemp("lab")) as plane:
        yield Cluster(plane)


@pytest.fixture(scope="module")
def browser():
    with running_chromium() as chromium:
        yield chromium


@pytest.fixture
def page(browser, request):
    with watched_page(browser, request.node.name) as watched:
        yield watched
