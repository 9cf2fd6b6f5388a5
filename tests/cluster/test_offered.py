import json

import pytest

from extender.offered import Offered
from placement.errors import InputError

NAMES = [f"node-{number}" for number in range(10, 2000)]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("names", [[], NAMES[:3], NAMES, [*NAMES, 'odd","name', "zoë"]])
def test_it_answers_as_a_set_would(names, indent):
    offered = Offered(json.dumps(names, indent=indent).encode())
    asked = ["node-1", "node-10", "node-1999", "ode-10", "name", "zoë", *NAMES[:200]]
    assert len(offered) == len(names)
    assert [name in offered for name in asked] == [name in names for name in asked]
    assert list(offered) == names


@pytest.mark.parametrize("value", ["node-1", [1], [*NAMES, 5], [NAMES], dict.fromkeys(NAMES, 0)])
def test_anything_but_a_list_of_names_is_refused(value):
    with pytest.raises(InputError):
        Offered(json.dumps(value).encode())
