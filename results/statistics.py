"""Tests over seeds, the unit of replication when the test sets are fixed."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

import numpy as np
from scipy import stats

ALPHA = 0.05
# Far below one example's worth of accuracy, and far above the rounding error of a subtraction.
NEGLIGIBLE = 1e-9

NO_VARIANCE = "no variance"
ONE_SIDE_CONSTANT = "one side has no variance"
TOO_FEW_SEEDS = "too few seeds"


@dataclass(frozen=True)
class Comparison:
    test: Literal["welch", "paired"]
    diff: float
    p: float | None = None
    t: float | None = None
    df: float | None = None
    interval: tuple[float, float] | None = None
    """95%, not adjusted for the family."""
    note: str | None = None


def sample_std(scores: Sequence[float]) -> float | None:
    return stdev(scores) if len(scores) > 1 else None


def welch(scores: Sequence[float], baseline: Sequence[float]) -> Comparison:
    diff = fmean(scores) - fmean(baseline)
    if min(len(scores), len(baseline)) < 2:
        return Comparison("welch", diff, note=TOO_FEW_SEEDS)
    constant = [_is_constant(scores), _is_constant(baseline)]
    if all(constant):
        return _without_variance("welch", diff)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)  # a constant side, which the note names
        result = stats.ttest_ind(scores, baseline, equal_var=False)
    low, high = result.confidence_interval(1 - ALPHA)
    note = ONE_SIDE_CONSTANT if any(constant) else None
    return Comparison(
        "welch", diff, float(result.pvalue), float(result.statistic), float(result.df), (float(low), float(high)), note
    )


def paired(scores: Sequence[float], baseline: Sequence[float]) -> Comparison:
    """The two sequences hold the same seeds in the same order."""
    differences = [score - base for score, base in zip(scores, baseline, strict=True)]
    diff = fmean(differences)
    if len(differences) < 2:
        return Comparison("paired", diff, note=TOO_FEW_SEEDS)
    if _is_constant(differences):
        return _without_variance("paired", diff)
    result = stats.ttest_rel(scores, baseline)
    low, high = result.confidence_interval(1 - ALPHA)
    return Comparison(
        "paired", diff, float(result.pvalue), float(result.statistic), float(result.df), (float(low), float(high))
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return [float(p) for p in adjusted]


def _is_constant(values: Sequence[float]) -> bool:
    return max(values) - min(values) < NEGLIGIBLE


def _without_variance(test: Literal["welch", "paired"], diff: float) -> Comparison:
    return Comparison(test, diff, p=1.0) if abs(diff) < NEGLIGIBLE else Comparison(test, diff, note=NO_VARIANCE)
