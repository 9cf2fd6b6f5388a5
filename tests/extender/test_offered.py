import json

import pytest

from numafit.errors import InputError
from numafit.extender.offered import OfferedNodes
from numafit.scheduling.choice import SMALL_FLEET
from tests.support.views import Fed, pod


def offer(names, indent=None):
    return OfferedNodes(json.dumps(list(names), indent=indent).encode())


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("names", [[], ["n1"], ["n10", "an1", "n1.zone"]])
def test_it_is_the_set_of_the_names(names, indent):
    for asked in ("n1", "n10", "n", "zone"):
        assert (asked in offer(names, indent)) == (asked in names)
    assert (len(offer(names, indent)), set(offer(names, indent))) == (len(names), set(names))
    assert offer(names, indent) - {"n10"} == set(names) - {"n10"}


def test_a_list_of_other_things_is_a_bad_request():
    with pytest.raises(InputError):
        set(offer([1]))


def test_where_the_best_node_is_not_on_offer_the_best_that_is_wins():
    names = [f"n{number}" for number in range(SMALL_FLEET + 1)]
    fed = Fed(*names)
    fed.record("n7", filler="1-3")  # only here is the next pod aligned
    assert fed.decider.select(pod("p", 4), offer(names)).nodes == ["n7"]
    assert fed.decider.select(pod("p", 4), offer(["n3"])).nodes == ["n3"]
    picky = pod("picky", 4, annotations={"numafit/require": "l3"})
    assert fed.decider.select(picky, offer(["n4", "n5"])).refusals.keys() == {"n4", "n5"}
