"""The agent's trials under churn, at full length."""

import pytest

from tests.support.churn import kill_under_churn, pass_pods_through

pytestmark = pytest.mark.timeout(900)


def test_4000_pods_leave_no_series_memory_or_watches(tree, tmp_path):
    pass_pods_through(tree, tmp_path, rounds=41)


def test_50_kills_under_churn_lose_and_double_nothing(tree, tmp_path):
    kill_under_churn(tree, tmp_path, kills=50)
