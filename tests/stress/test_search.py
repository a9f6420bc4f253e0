"""The search alone, against functions whose limit is known."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stress.bisect import search as search_module
from stress.bisect.search import Limit, Observation, Search

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def run(observe, low, high, width=1):
    search = Search(low, high)
    return search.run(lambda values: list(map(observe, values)), lambda: width), search


def failing(is_bad, predictions=()):
    return lambda value: Observation(value, "fault" if is_bad(value) else None, True, predictions)


@seeded
@given(st.integers(-(2**40), 2**40), st.integers(1, 2**62), st.data(), st.integers(1, 4))
def test_a_sure_failure_is_found_exactly_and_within_the_range(low, span, data, width):
    first = data.draw(st.integers(low + 1, low + span))
    limit, search = run(failing(lambda value: value >= first), low, low + span, width)
    assert limit == Limit(first - 1, first, settled=True)
    assert all(low <= seen.value <= low + span for seen in search.seen)
    if width == 1:
        assert len(search.seen) <= 1.5 * math.log2(span) + 14


@seeded
@given(st.integers(3_100, 20_000))
def test_a_predicted_overflow_takes_ten_trials_at_most_though_the_index_wraps(width):
    first = math.ceil(2**31 / width) + 1
    crashes = failing(lambda rows: (rows - 1) * width % 2**32 >= 2**31, (first,))
    limit, search = run(crashes, 1, 700_000)
    assert limit == Limit(first - 1, first, settled=True)
    assert len(search.seen) <= 10


@pytest.mark.parametrize("error", [-100_000, -14, -1, 1, 14, 100_000])
def test_a_wrong_prediction_only_costs_trials(error):
    limit, _ = run(failing(lambda value: value >= 357_915, (357_915 + error,)), 1, 700_000)
    assert limit == Limit(357_914, 357_915, settled=True)


def test_a_failure_in_one_run_of_three_is_bisected_rightly():
    right = 0
    for seed in range(100):
        chance = random.Random(seed)
        first = chance.randint(2, 1000)
        is_bad = lambda value: value >= first and chance.random() < 1 / 3  # noqa: B023, E731
        limit, _ = run(failing(is_bad), 1, 1000)
        right += limit == Limit(first - 1, first, settled=True)
    assert right >= 99


@pytest.mark.parametrize("phase", range(3))
@pytest.mark.parametrize("first", [2, 37, 64, 100])
def test_a_failure_in_every_third_run_is_bisected_rightly(first, phase):
    runs = iter(range(10_000))
    limit, _ = run(failing(lambda value: next(runs) % 3 == phase and value >= first), 1, 100)
    assert limit == Limit(first - 1, first, settled=True)


@pytest.mark.parametrize("band", [range(430_000, 860_000), range(50, 2_000)])
def test_where_both_ends_pass_it_looks_inside(band):
    limit, _ = run(failing(band.__contains__), 1, 1_000_000)
    assert limit == Limit(band.start - 1, band.start, settled=True)


def test_nothing_is_claimed_where_nothing_fails():
    limit, search = run(Observation, 1, 1000)
    assert limit == Limit(None, None, settled=True)
    assert len({seen.value for seen in search.seen}) > 15


def test_a_job_that_always_fails_has_no_last_good_value():
    limit, search = run(failing(lambda value: True), 1, 1000)
    assert (limit.last_good, limit.first_bad, len(search.seen)) == (None, 1, 2)


@pytest.mark.parametrize("other", [range(1, 50), range(400, 550), range(700, 900)])
def test_another_failure_is_neither_good_nor_bad(other):
    def observe(value):
        return Observation(value, "other" if value in other else "fault" if value >= 600 else None)

    assert run(observe, 1, 1000)[0] == Limit(599, 600, settled=True)


def test_a_job_that_only_grew_did_not_crash():
    def observe(value):
        grew = Observation(value, "growth" if value > 300 else None, completed=True)
        return Observation(value, "fault") if value >= 600 else grew

    assert run(observe, 1, 1000)[0] == Limit(599, 600, settled=True)


def test_values_with_no_verdict_leave_a_gap_and_no_guess():
    def observe(value):
        if 300 < value < 600:
            return Observation(value, "timeout", conclusive=False)
        return Observation(value, "fault" if value >= 600 else None)

    assert run(observe, 1, 1000)[0] == Limit(300, 600, settled=True)


@pytest.mark.parametrize("conclusive", [True, False], ids=["another failure", "a timeout"])
@pytest.mark.parametrize("unlucky", [599, 600])
def test_one_mishap_at_the_limit_does_not_hide_it(unlucky, conclusive):
    mishaps = {unlucky: Observation(unlucky, "mishap", conclusive)}
    otherwise = failing(lambda value: value >= 600)
    limit, _ = run(lambda value: mishaps.pop(value, None) or otherwise(value), 1, 1000)
    assert limit == Limit(599, 600, settled=True)
    assert not mishaps


def test_a_search_that_runs_out_of_trials_says_so(monkeypatch):
    monkeypatch.setattr(search_module, "MAX_TRIALS", 8)
    limit, _ = run(failing(lambda value: value >= 600_000), 1, 1_000_000)
    assert not limit.settled
    assert limit.last_good < 600_000 <= limit.first_bad
