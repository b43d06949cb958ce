"""From class scores to predictions and accuracy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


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
