from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.results import scoring
from bench.results.statistics import NO_VARIANCE, ONE_SIDE_CONSTANT, holm, paired, sample_std, welch

BASELINE = [56.1, 58.0, 54.9, 57.2, 55.3]
METHOD = [60.2, 63.5, 58.8, 61.0, 65.1]


def test_known_answers():
    spreads = [fmean(BASELINE), sample_std(BASELINE), fmean(METHOD), sample_std(METHOD)]
    assert spreads == pytest.approx([56.30, 1.29, 61.72, 2.55], abs=0.005)
    result = welch(METHOD, BASELINE)
    assert result.t == pytest.approx(4.242, abs=5e-4)
    assert result.df == pytest.approx(5.94, abs=5e-3)
    assert result.p == pytest.approx(0.00556, abs=5e-6)
    assert result.interval == pytest.approx((2.29, 8.55), abs=5e-3)
    assert paired(METHOD, BASELINE).p == pytest.approx(0.00887, abs=5e-6)
    assert holm([0.01, 0.04, 0.03]) == pytest.approx([0.03, 0.06, 0.06])


@pytest.mark.parametrize("test", [welch, paired])
def test_one_seed_gives_a_difference_and_nothing_else(test):
    result = test([60.0], [55.0])
    assert (result.diff, result.p, result.interval, sample_std([60.0])) == (5, None, None, None)


@pytest.mark.parametrize("test", [welch, paired])
def test_no_variance(test):
    assert test([50.0] * 3, [50.0] * 3).p == 1
    result = test([51.0] * 3, [50.0] * 3)
    assert (result.diff, result.p, result.note) == (1, None, NO_VARIANCE)


def test_rounding_error_is_not_variance():
    assert paired([score + 0.7 for score in METHOD], METHOD).note == NO_VARIANCE


def test_one_constant_side_is_tested_and_flagged():
    result = welch(METHOD, [50.0] * 5)
    assert (result.df, result.note) == (pytest.approx(4), ONE_SIDE_CONSTANT)
    assert result.p < 0.001


@pytest.mark.parametrize(("test", "shared"), [(welch, 0), (paired, 3)])
def test_level_power_and_coverage_at_five_seeds(test, shared):
    random = np.random.default_rng(0)
    draws = random.normal(size=(2000, 2, 5)) + shared * random.normal(size=(2000, 1, 5))
    assert 0.025 <= fmean(test(list(a), list(b)).p < 0.05 for a, b in draws) <= 0.07
    shifted = [test(list(a + 3), list(b)) for a, b in draws[:500]]
    assert fmean(result.p < 0.05 for result in shifted) > 0.9
    assert 0.92 <= fmean(result.interval[0] < 3 < result.interval[1] for result in shifted) <= 0.98


@given(st.lists(st.floats(0, 1), max_size=12))
def test_holm_lies_between_raw_and_bonferroni_and_keeps_the_order(p_values):
    pairs = sorted(zip(p_values, holm(p_values), strict=True))
    assert all(raw <= adjusted <= min(1, raw * len(pairs)) for raw, adjusted in pairs)
    assert [adjusted for _, adjusted in pairs] == sorted(adjusted for _, adjusted in pairs)


def test_argmax_comes_before_the_merge_and_ties_go_to_the_lowest_class():
    scores = np.array([[0.4, 0.3, 0.3], [0.2, 0.3, 0.5], [0.4, 0.4, 0.2]])
    assert scoring.decide(scores, [0, 1, 1]).tolist() == [0, 1, 0]
