"""A method's placebo: the baseline, given the method's preference among labels and its loss on ID dev.

The placebo is fitted on dev alone, and nothing in it is drawn at random.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.core.names import ID_SPLIT
from bench.results import scoring
from bench.results.metrics import METRICS, Counts, accuracy
from bench.results.scoring import Floats, Groups, Labels
from bench.results.sources import Seeds

MOST_SWEEPS = 100
DECISIVE = 1e4
"""Larger than any difference of log-scores."""


@dataclass(frozen=True, eq=False)
class ScoredSplit:
    """One seed of the baseline on one split."""

    log_scores: Floats
    """[class, example], so that the scores of one class lie side by side."""
    gold: Labels
    label_of_class: Sequence[int]
    groups: Groups | None = None

    def counts(self, offsets: Floats) -> Counts:
        """Of the baseline with `offsets` added to its log-scores."""
        predicted = self._labels.take(_argmax(self.log_scores + offsets[:, None]))
        return scoring.count(predicted, self.gold, self._labels.max() + 1, self.groups)

    def label_shares(self, class_shares: Floats) -> Floats:
        return np.bincount(self._labels, class_shares).astype(np.float64)

    @cached_property
    def _labels(self) -> Labels:
        return np.array(self.label_of_class)


@dataclass(frozen=True, eq=False)
class Placebo:
    offsets: Floats
    """Added to the baseline's log-scores, they give each class as many dev examples as the method does."""
    shares: Floats
    """The method's share of each class on dev, from which guesses are drawn."""
    dilution: float
    """The share of guesses that explains the rest of the method's loss on dev."""

    @staticmethod
    def fit(dev: ScoredSplit, predicted: Sequence[int], dev_accuracy: float) -> "Placebo":
        """`predicted` and `dev_accuracy` are the method's: its count of each class on dev, and a percentage."""
        offsets, shares = shift(dev.log_scores, predicted), np.array(predicted) / sum(predicted)
        counts = dev.counts(offsets)
        shifted, guessed = accuracy(counts), accuracy(counts.guessing(shares))
        dilution = min(max((shifted - dev_accuracy) / (shifted - guessed), 0), 1) if shifted > guessed else 0
        return Placebo(offsets, shares, dilution)

    def score(self, split: ScoredSplit, metric: str) -> float:
        """Guessing counts only where it helps."""
        shifted = split.counts(self.offsets)
        diluted = shifted.mixed_with(shifted.guessing(split.label_shares(self.shares)), self.dilution)
        return max(METRICS[metric](shifted), METRICS[metric](diluted))


def shift(log_scores: Floats, wanted: Sequence[int]) -> Floats:
    """Offsets under which the argmax of [class, example] `log_scores` gives each class its `wanted` count.

    Ties can prevent an exact match. A class that is never wanted gets minus infinity.
    """
    counts = np.array(wanted)
    used = np.flatnonzero(counts)
    scores, counts, offsets = log_scores[used], counts[used], np.zeros(len(used))
    shifted = scores.copy()
    for _ in range(MOST_SWEEPS):
        if np.array_equal(np.bincount(_argmax(shifted), minlength=len(used)), counts):
            break
        before = offsets.copy()
        _sweep(scores, counts, offsets, shifted)
        if np.array_equal(before, offsets):
            break
    every = np.full(len(log_scores), -np.inf)
    every[used] = offsets
    return every


def threshold_curve(
    seeds: Sequence[Mapping[str, ScoredSplit]], metrics: Mapping[str, str], points: int
) -> dict[str, Floats]:
    """Each split's mean score as an offset takes the first of dev's two labels from never winning to always.

    `metrics` names the splits, each with its metric.
    The offsets are the same in every seed and include 0, so the curve passes through the baseline's own mean.
    """
    on_dev = [splits[ID_SPLIT] for splits in seeds]
    first, second = np.unique(on_dev[0].gold)
    margins = np.concatenate([dev.log_scores[second] - dev.log_scores[first] for dev in on_dev])
    steps = np.sort([-DECISIVE, 0, DECISIVE, *np.quantile(margins, np.linspace(0, 1, points))])
    offsets = np.outer(steps, np.arange(len(on_dev[0].log_scores)) == first)
    return {
        name: np.mean(
            [[METRICS[metric](splits[name].counts(offset)) for offset in offsets] for splits in seeds], axis=0
        )
        for name, metric in metrics.items()
        if all(name in splits for splits in seeds)
    }


def _sweep(scores: Floats, counts: Labels, offsets: Floats, shifted: Floats) -> None:
    """Sets each class's offset in turn so that it wins its count. Changes `offsets` and `shifted` in place."""
    # Running maxima from both ends keep a sweep linear in the number of classes.
    earlier = np.full(scores.shape[1], -np.inf)
    later = [earlier]
    for row in shifted[:0:-1]:
        later.append(np.maximum(later[-1], row))
    for place, count in enumerate(counts):
        margins = scores[place] - np.maximum(earlier, later.pop())
        margins.partition(-count)
        offsets[place] = -(margins[-count] + margins[:-count].max()) / 2
        earlier = np.maximum(earlier, np.add(scores[place], offsets[place], out=shifted[place]))


def _argmax(scores: Floats) -> Labels:
    """Over the first axis, ties to the lowest. With few classes this is several times as fast as NumPy's own."""
    best, behind = scores.max(0), np.ones(scores.shape[1], bool)
    winner = np.zeros(scores.shape[1], np.int16)
    for row in scores[:-1]:
        behind &= row < best
        winner += behind
    return winner


BaselineScores = dict[int, dict[str, ScoredSplit]]
"""Of one task, by seed and split. A seed is there only if it has scores on dev."""


def fit_placebos(baseline: BaselineScores, on_dev: Seeds) -> dict[int, Placebo]:
    """For each seed that the baseline has scores for, and in which the method has predictions on dev."""
    dev_scores = {
        seed: score.record.scores[ID_SPLIT] for seed, score in on_dev.items() if score.record and seed in baseline
    }
    return {
        seed: Placebo.fit(baseline[seed][ID_SPLIT], list(score.predicted.values()), score.accuracy)
        for seed, score in dev_scores.items()
    }
