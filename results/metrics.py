"""The metrics that tables and tests can use. Each is a function of three counts for every label, and is in percent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `bench --help` lists the metrics, and must not wait for NumPy
    from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Counts:
    """By label: the examples that have it, those that were given it, and those that have it and were given it."""

    gold: NDArray[Any]
    predicted: NDArray[Any]
    correct: NDArray[Any]

    @property
    def total(self) -> int:
        return int(self.gold.sum())

    def guessing(self, shares: NDArray[Any]) -> Counts:
        """The expected counts of a guesser that draws each label with the given probability."""
        return Counts(self.gold, shares * self.total, shares * self.gold)

    def mixed_with(self, other: Counts, share: float) -> Counts:
        """The expected counts if `other` answers a random `share` of the same examples."""
        predicted = self.predicted + share * (other.predicted - self.predicted)
        return Counts(self.gold, predicted, self.correct + share * (other.correct - self.correct))


def accuracy(counts: Counts) -> float:
    return 100 * float(counts.correct.sum()) / counts.total


def balanced_accuracy(counts: Counts) -> float:
    """The mean recall of the labels that occur in the split."""
    occurs = counts.gold > 0
    return 100 * float((counts.correct[occurs] / counts.gold[occurs]).mean())


def macro_f1(counts: Counts) -> float:
    """Over the labels that occur in the split. Otherwise one stray answer would add a label with an F1 of 0."""
    occurs = counts.gold > 0
    return 100 * float((2 * counts.correct[occurs] / (counts.gold + counts.predicted)[occurs]).mean())


@dataclass(frozen=True)
class Metric:
    of: Callable[[Counts], float]
    words: str


ACCURACY = "accuracy"
METRICS = {
    ACCURACY: Metric(accuracy, "accuracy"),
    "balanced_accuracy": Metric(balanced_accuracy, "balanced accuracy"),
    "macro_f1": Metric(macro_f1, "macro-F1"),
}
MEASURES = (*METRICS, "auroc")
"""All that a score holds. AUROC reads class scores and not predicted labels, so no placebo is defined for it."""
RANK_BY = ("net_gain", "accuracy")
