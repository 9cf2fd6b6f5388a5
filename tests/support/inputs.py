"""Where the tests' input files are."""

import pytest

from tests.support.programs import FIXTURES, PROJECT

CAPTURES = FIXTURES / "captures"
INPUTS = FIXTURES / "inputs"
# 48 CPUs: two sockets, each one NUMA node with two L3 caches. Siblings are n and n+24.
MACHINE = INPUTS / "machine.xml"

# Other people's files, which are not ours to distribute. Tests use them where they are present.
CORPUS = PROJECT.parent / "shared" / "corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason=f"no topology corpus at {CORPUS}")


def capture(name):
    return CAPTURES / name / "root.tar.gz"
