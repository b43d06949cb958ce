"""From class scores to predictions and accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.results.records import SplitScore


def decide(scores: NDArray[np.floating], label_of_class: Sequence[int]) -> NDArray[np.int64]:
    """The argmax over all of the model's classes, ties to the lowest, and only then the merge into a split's labels.

    Summing the scores of merged classes first would be another rule, which favours the merged label.
    """
    return np.array(label_of_class, dtype=np.int64).take(np.asarray(scores.argmax(axis=1)))


def chance(predicted: NDArray[np.int64], gold: NDArray[np.int64]) -> float:
    """The expected accuracy, in percent, of the same predictions in a random order."""
    labels = int(max(predicted.max(), gold.max())) + 1
    return 100 * int(np.bincount(predicted, minlength=labels) @ np.bincount(gold, minlength=labels)) / len(gold) ** 2


def accuracy(predicted: NDArray[np.int64], gold: NDArray[np.int64]) -> float:
    """In percent."""
    return 100 * int((predicted == gold).sum()) / len(gold)


def split_score(
    predicted: NDArray[np.int64],
    gold: NDArray[np.int64],
    labels: Sequence[str],
    stage: str,
    control: dict[str, Any] | None = None,
) -> SplitScore:
    return SplitScore(
        accuracy=accuracy(predicted, gold),
        n=len(gold),
        predicted=dict(zip(labels, np.bincount(predicted, minlength=len(labels)).tolist(), strict=True)),
        stage=stage,
        chance=chance(predicted, gold),
        control=control,
    )
