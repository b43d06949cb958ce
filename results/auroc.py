"""How well class scores order the examples, whatever the threshold."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Labels = NDArray[np.integer]
TIE_DIGITS = 10
"""Equal differences of logits can come back from a softmax and a logarithm unequal in their last bits."""


def auroc(log_scores: Floats, gold: Labels, label_of_class: Sequence[int]) -> float | None:
    """In percent: the mean, over pairs of gold labels, of the area for the difference of the two labels' log-scores.

    `log_scores` is [example, class]. A merged label takes the highest of its classes. One gold label gives None.
    """
    present, gold, sizes = np.unique(gold, return_inverse=True, return_counts=True)
    if len(present) < 2:
        return None
    by_label = merged(log_scores, label_of_class)[:, present]
    own = by_label[np.arange(len(gold)), gold]
    total = 0.0
    for label in range(len(present) - 1):  # against all later labels at once, as a task may have thousands
        ours, theirs = gold == label, np.flatnonzero(gold > label)
        positives = np.sort((own[ours, None] - by_label[ours]).round(TIE_DIGITS), axis=0)
        negatives = (by_label[theirs, label] - own[theirs]).round(TIE_DIGITS)
        lost = sum(_count(positives, gold[theirs], negatives, test) for test in (np.less, np.less_equal)) / 2
        total += float(((1 - lost / sizes[label]) / sizes[gold[theirs]]).sum())
    return 100 * total / (len(present) * (len(present) - 1) / 2)


def merged(scores: Floats, label_of_class: Sequence[int]) -> Floats:
    """From [example, class] to [example, label]."""
    by_label = np.full((max(label_of_class) + 1, len(scores)), -np.inf)
    for of_class, label in zip(scores.T, label_of_class, strict=True):
        np.maximum(by_label[label], of_class, out=by_label[label])
    return by_label.T


def _count(ordered: Floats, columns: Labels, values: Floats, test: Callable[..., NDArray[np.bool_]]) -> Labels:
    """For each value, how many entries of its own sorted column pass `test(entry, value)`. A binary search."""
    found, size = np.zeros(len(values), np.int64), len(ordered)
    for step in (1 << power for power in reversed(range(size.bit_length()))):
        probe = found + step
        found += step * ((probe <= size) & test(ordered[np.minimum(probe, size) - 1, columns], values))
    return found
