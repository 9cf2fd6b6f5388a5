import os
import tempfile
from pathlib import Path

import pytest

from tests.support.hosts import Tree


@pytest.fixture(scope="module", autouse=True)
def in_memory(tmp_path_factory):
    """Host trees are thousands of small files, which take a disk seconds to make and remove."""
    tmp_path_factory.getbasetemp()  # settled first, so that stores stay on a real disk
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield folder


@pytest.fixture
def tree(in_memory):
    return Tree(Path(tempfile.mkdtemp(dir=in_memory), "host"))
