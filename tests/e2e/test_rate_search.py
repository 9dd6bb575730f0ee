"""The search by which ./dev bench peers finds the highest rate that a server holds."""

import pytest

from bench.peers.search import RESOLUTION, confirm, search


@pytest.mark.parametrize("capacity", [35, 1000, 1800, 2700, 250_000])
def test_the_search_finds_a_capacity_on_either_side_of_its_start(capacity):
    trials = list(search(lambda rate: rate <= capacity, 1800))
    assert capacity / RESOLUTION <= trials[-1] <= capacity
    assert len(trials) <= 15


def test_a_rate_that_fails_the_long_trial_is_lowered_until_one_holds():
    *failures, found = confirm(lambda rate: rate <= 2000, 2200)
    assert failures == [0, 0]
    assert 1900 < found <= 2000


def test_a_server_that_holds_no_rate_scores_nothing():
    for find in (search, confirm):
        assert set(find(lambda _: False, 1800)) == {0}
