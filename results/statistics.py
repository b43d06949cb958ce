"""t-tests whose unit of replication is the seed, or the seed and the cluster of examples together."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

ALPHA = 0.05
POWER = 0.8
# Far below one example's worth of accuracy, and far above the rounding error of a subtraction.
NEGLIGIBLE = 1e-9
SEED_COUNTS = range(2, 1_000_001)

NO_VARIANCE = "no variance"
ONE_SIDE_CONSTANT = "one side has no variance"
TOO_FEW_SEEDS = "too few seeds"

TestName = Literal["welch", "paired", "crossed", "crossed paired"]
Component = tuple[float, float]
"""One independent share of a difference's variance, and the degrees of freedom of its estimate."""
Matrix = NDArray[np.floating]


@dataclass(frozen=True)
class Comparison:
    test: TestName
    diff: float
    p: float | None = None
    t: float | None = None
    df: float | None = None
    interval: tuple[float, float] | None = None
    """95%, not adjusted for the family."""
    note: str | None = None
    standard_error: float | None = None

    def detectable(self, alpha: float = ALPHA) -> float | None:
        """The smallest true difference that this test finds 4 times in 5, if the spread is the observed one."""
        if not (self.standard_error and self.df):
            return None
        shift = special.nctdtrinc(self.df, 1 - POWER, special.stdtrit(self.df, 1 - alpha / 2))
        return float(shift * self.standard_error) if math.isfinite(shift) else None


@dataclass(frozen=True)
class Sample:
    mean: float
    std: float | None
    n_seeds: int

    @staticmethod
    def of(scores: Sequence[float]) -> "Sample":
        return Sample(fmean(scores), sample_std(scores), len(scores))

    @property
    def component(self) -> Component:
        return (self.std or 0) ** 2 / self.n_seeds, self.n_seeds - 1


def sample_std(scores: Sequence[float]) -> float | None:
    return stdev(scores) if len(scores) > 1 else None


def welch(scores: Sequence[float], baseline: Sequence[float]) -> Comparison:
    return welch_of_samples(Sample.of(scores), Sample.of(baseline))


def welch_of_samples(ours: Sample, baseline: Sample) -> Comparison:
    result = _t_test("welch", ours.mean - baseline.mean, [ours.component, baseline.component])
    one_side_constant = result.df and min(ours.std or 0, baseline.std or 0) < NEGLIGIBLE
    return replace(result, note=ONE_SIDE_CONSTANT) if one_side_constant else result


def paired(scores: Sequence[float], baseline: Sequence[float]) -> Comparison:
    """The two sequences hold the same seeds in the same order."""
    differences = Sample.of([score - base for score, base in zip(scores, baseline, strict=True)])
    return _t_test("paired", differences.mean, [differences.component])


def crossed(scores: Matrix, baseline: Matrix, *, is_paired: bool) -> Comparison:
    """For new examples as well as new seeds. Both are [seed, cluster] accuracies, on two or more equal clusters."""
    sides, clusters = [scores - baseline] if is_paired else [scores, baseline], scores.shape[1]
    by_cluster = scores.mean(0) - baseline.mean(0)
    # The clusters' means also carry the noise that the seeds' means have counted already.
    between = max(0.0, float(by_cluster.var(ddof=1)) / clusters - sum(map(_residual_variance, sides)))
    components = [*(Sample.of(side.mean(1).tolist()).component for side in sides), (between, clusters - 1)]
    return _t_test("crossed paired" if is_paired else "crossed", float(by_cluster.mean()), components)


def average(comparisons: Sequence[Comparison]) -> Comparison:
    """The mean of independent differences."""
    diff, count = fmean(comparison.diff for comparison in comparisons), len(comparisons)
    if any(comparison.note == TOO_FEW_SEEDS for comparison in comparisons):
        return Comparison("welch", diff, note=TOO_FEW_SEEDS)
    # Satterthwaite's formula can round one degree of freedom to just below 1.
    components = [(((each.standard_error or 0) / count) ** 2, max(each.df or 1, 1)) for each in comparisons]
    return _t_test("welch", diff, components)


def seeds_needed(effect: float, spreads: Sequence[float], alpha: float) -> int | None:
    """The fewest seeds at which a t-test finds `effect` 4 times in 5. None with no spread, or above a million.

    `spreads` holds the standard deviation of each side, or the one of the paired differences.
    """
    variance = sum(spread**2 for spread in spreads)
    if math.sqrt(variance) < NEGLIGIBLE:
        return None

    def is_enough(seeds: int) -> bool:
        df = (seeds - 1) * variance**2 / sum(spread**4 for spread in spreads)
        missed = special.nctdtr(df, abs(effect) * math.sqrt(seeds / variance), special.stdtrit(df, 1 - alpha / 2))
        return not missed > 1 - POWER  # far in the tail SciPy gives NaN for 0

    place = bisect_left(SEED_COUNTS, True, key=is_enough)
    return SEED_COUNTS[place] if place < len(SEED_COUNTS) else None


def share_interval(percent: float, examples: int) -> tuple[float, float]:
    """Wilson's 95% interval for an accuracy on independent examples, in percent."""
    share, weight = percent / 100, float(special.ndtri(1 - ALPHA / 2)) ** 2 / examples
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = (100 * (share + weight / 2 + sign * margin) / (1 + weight) for sign in (-1, 1))
    return max(low, 0), min(high, 100)


def paired_over_examples(ours: NDArray[np.bool_], theirs: NDArray[np.bool_]) -> Comparison:
    """From which examples each of two models gets right. In points."""
    differences = 100 * (ours.astype(float) - theirs)
    variance = float(differences.var(ddof=1)) / len(ours) if len(ours) > 1 else 0.0
    return _t_test("paired", float(differences.mean()), [(variance, len(ours) - 1)])


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return [float(p) for p in adjusted]


def _t_test(test: TestName, diff: float, components: Sequence[Component]) -> Comparison:
    """Two-sided, with Satterthwaite's degrees of freedom."""
    if any(df < 1 for _, df in components):
        return Comparison(test, diff, note=TOO_FEW_SEEDS)
    error = math.sqrt(sum(variance for variance, _ in components))
    if error < NEGLIGIBLE:
        return Comparison(test, diff, p=1.0) if abs(diff) < NEGLIGIBLE else Comparison(test, diff, note=NO_VARIANCE)
    t, df = diff / error, error**4 / sum(variance**2 / df for variance, df in components)
    p, margin = 2 * float(special.stdtr(df, -abs(t))), error * float(special.stdtrit(df, 1 - ALPHA / 2))
    return Comparison(test, diff, p, t, df, (diff - margin, diff + margin), standard_error=error)


def _residual_variance(accuracies: Matrix) -> float:
    """The two-way residual mean square, over the number of cells."""
    seeds, clusters = accuracies.shape
    residuals = accuracies - accuracies.mean(0)
    residuals -= residuals.mean(1, keepdims=True)
    return float(np.square(residuals).sum()) / max((seeds - 1) * (clusters - 1), 1) / accuracies.size
