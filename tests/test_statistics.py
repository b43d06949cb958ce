from functools import partial
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
from conftest import shared_file
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bench.results import scoring
from bench.results.statistics import (
    NO_VARIANCE,
    ONE_SIDE_CONSTANT,
    TOO_FEW_SEEDS,
    average,
    crossed,
    holm,
    paired,
    sample_std,
    welch,
)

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


@pytest.mark.parametrize(
    ("ours", "scipys"), [(welch, partial(stats.ttest_ind, equal_var=False)), (paired, stats.ttest_rel)]
)
def test_agrees_with_scipy(ours, scipys):
    for first, second in np.random.default_rng(0).normal(size=(20, 2, 4)) * [[1], [3]]:
        result, expected = ours(list(first), list(second)), scipys(first, second)
        assert (result.t, result.df, result.p, *result.interval) == pytest.approx(
            (expected.statistic, expected.df, expected.pvalue, *expected.confidence_interval())
        )


@pytest.mark.parametrize(
    ("seeds", "alone", "first_of_ten"), [(3, 3.1, 5.8), (5, 2.0, 3.1), (10, 1.3, 1.8), (20, 0.9, 1.2)]
)
def test_detectable_difference_in_standard_deviations(seeds, alone, first_of_ten):
    scores = list(stats.zscore(np.arange(seeds), ddof=1))
    result = welch(scores, scores)
    assert (result.detectable(), result.detectable(0.005)) == pytest.approx((alone, first_of_ten), abs=0.051)


def assert_calibrated(name, test, draws, effect):
    """Each draw is two sides with equal true means."""
    null = [test(first, second) for first, second in draws]
    shifted = [test(first + effect, second) for first, second in draws[:400]]
    level, power = fmean(result.p < 0.05 for result in null), fmean(result.p < 0.05 for result in shifted)
    print(f"{name}: level {level:.1%}, power {power:.0%} at {effect} points")
    assert 0.025 <= level <= 0.07
    assert power > 0.8
    assert 0.91 <= fmean(result.interval[0] < effect < result.interval[1] for result in shifted) <= 0.985


@pytest.fixture(scope="module")
def real_runs():
    """2,000 draws of two disjoint sets of 5 from the 100 BERT runs of McCoy, Min and Linzen (2020)."""
    table = pd.read_csv(shared_file("data/berts_of_a_feather.csv"), index_col=0, nrows=100) * 100
    random = np.random.default_rng(0)
    return table, np.array([random.choice(100, (2, 5), replace=False) for _ in range(2000)])


@pytest.mark.parametrize(("column", "effect"), [("Overall accuracy", 8), ("MNLI dev acc.", 0.8)])
@pytest.mark.parametrize("test", [welch, paired])
def test_calibration_on_real_runs(real_runs, test, column, effect):
    table, picks = real_runs
    assert_calibrated(f"{test.__name__}, {column}", test, table[column].to_numpy()[picks], effect)


@pytest.fixture(scope="module")
def real_subcases(real_runs):
    """[draw, side, seed, subcase of HANS]"""
    table, picks = real_runs
    return table.filter(regex="^[lsc][ne]_").to_numpy()[picks].reshape(2000, 2, 5, 30)


@pytest.mark.parametrize(("is_paired", "by_subcase"), [(False, 5), (True, 5), (True, 0)])
def test_calibration_of_the_crossed_test_on_real_runs(real_subcases, is_paired, by_subcase):
    """With `by_subcase`, each side has strengths of its own, which cancel over the population of subcases."""
    draws = real_subcases + by_subcase * np.random.default_rng(0).normal(size=(2000, 2, 1, 30))
    assert_calibrated(f"crossed on HANS {is_paired, by_subcase}", partial(crossed, is_paired=is_paired), draws, 10)


def test_unpaired_crossed_test_is_conservative_where_real_runs_differ_in_no_subcase(real_subcases):
    """The manual states this level, which is below the 2.5% that the other cases reach."""
    assert fmean(crossed(*sides, is_paired=False).p < 0.05 for sides in real_subcases) == pytest.approx(
        0.016, abs=0.002
    )


@pytest.mark.parametrize("is_paired", [False, True])
@pytest.mark.parametrize(("seed_std", "method_by_cluster", "effect"), [(0.35, 0, 20), (0.05, 0, 6), (0.05, 1, 8)])
def test_calibration_of_the_crossed_test_on_simulated_clusters(is_paired, seed_std, method_by_cluster, effect):
    random = np.random.default_rng(0)

    def draw():
        """A probit model, whose axes are the method, the seed, 178 clusters and 4 examples in each."""
        spreads = {
            (178, 1): 1,
            (178, 4): 2,
            (2, 5, 178, 4): 1,
            (2, 5, 1, 1): seed_std,
            (2, 1, 178, 1): method_by_cluster,
        }
        spreads[5, 1, 1] = is_paired
        return 100 * (sum(std * random.normal(size=shape) for shape, std in spreads.items()) > 0).mean(-1)

    draws = [draw() for _ in range(2000)]
    assert_calibrated(
        f"crossed {is_paired, seed_std, method_by_cluster}", partial(crossed, is_paired=is_paired), draws, effect
    )
    if method_by_cluster:  # the seeds alone then find differences that new examples would erase
        assert fmean(paired(*sides.mean(2)).p < 0.05 for sides in draws[:400]) > 0.15


def test_crossed_test_by_hand():
    # v = 4/3 and 1/3 with 2 df each; r = 1/3 and 0; w = 50/2 - 1/3 with 1 df.
    result = crossed(np.array([[9.0, 21], [13, 21], [14, 24]]), np.array([[0.0, 0], [1, 1], [2, 2]]), is_paired=False)
    w = 25 - 1 / 3
    variance = 4 / 3 + 1 / 3 + w
    df = variance**2 / ((4 / 3) ** 2 / 2 + (1 / 3) ** 2 / 2 + w**2)
    assert (result.diff, result.standard_error**2, result.df) == pytest.approx((16, variance, df))


@pytest.mark.parametrize("is_paired", [False, True])
def test_edge_cases_of_the_crossed_test(is_paired):
    flat = np.full((3, 4), 50.0)
    assert crossed(flat, flat, is_paired=is_paired).p == 1
    assert crossed(flat + 1, flat, is_paired=is_paired).note == NO_VARIANCE
    assert crossed(flat[:1] + np.arange(4), flat[:1], is_paired=is_paired).note == TOO_FEW_SEEDS


def test_interval_of_an_average_over_tasks_covers_the_true_one():
    draws = np.random.default_rng(0).normal(size=(2000, 3, 2, 5)) * np.reshape([1, 3, 0.5], (3, 1, 1))
    intervals = [average([welch(a + 6, b), paired(c, d), welch(e, f)]).interval for (a, b), (c, d), (e, f) in draws]
    assert 0.93 <= fmean(low < 2 < high for low, high in intervals) <= 0.975
    lone = average([welch(METHOD, BASELINE), welch([3.0], [1.0])])
    assert (lone.diff, lone.interval, lone.note) == (pytest.approx(3.71), None, "too few seeds")


def test_average_keeps_its_interval_at_one_degree_of_freedom():
    comparisons = [welch([50, 50 + step / 10], [40, 40]) for step in range(1, 100)]
    assert min(each.df for each in comparisons) < 1  # by rounding
    assert [average([each]).interval for each in comparisons] == [pytest.approx(each.interval) for each in comparisons]
