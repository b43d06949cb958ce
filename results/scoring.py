"""From class scores to predictions, and from predictions to a split's score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.results import metrics
from bench.results.auroc import Floats, Labels, auroc
from bench.results.groups import Groups
from bench.results.metrics import BUILT_IN, METRICS, Counts
from bench.results.records import GroupScore, SplitScore

SCORE = "score:"
"""Starts the name of each class's column in a file of predictions."""


@dataclass(frozen=True, eq=False)
class Answers:
    """One model on one split. Labels are indices into the split's labels."""

    gold: Labels
    predicted: Labels
    scores: NDArray[np.floating] | None = None
    """[example, class], from 0 to 1. None for a model that gave only labels."""
    groups: Groups | None = None


def decide(scores: NDArray[np.floating], label_of_class: Sequence[int]) -> NDArray[np.int64]:
    """The argmax over all of the model's classes, ties to the lowest, and only then the merge into a split's labels.

    Summing the scores of merged classes first would be another rule, which favours the merged label.
    """
    return np.array(label_of_class, dtype=np.int64).take(np.asarray(scores.argmax(axis=1)))


def log_scores(scores: NDArray[np.floating]) -> Floats:
    """A score of 0 counts as the smallest that its type can hold, so that differences stay finite."""
    floored: Floats = np.maximum(scores, np.finfo(scores.dtype).smallest_subnormal).astype(np.float64)
    return np.log(floored)


def count(predicted: Labels, gold: Labels, labels: int, groups: Groups | None = None) -> Counts:
    right = predicted == gold
    sizes, given = np.bincount(gold, minlength=labels), np.bincount(predicted, minlength=labels)
    return Counts(
        sizes, given, np.bincount(gold, right, labels).astype(np.int64), groups.counts(right) if groups else None
    )


def accuracy(predicted: Labels, gold: Labels) -> float:
    """In percent."""
    return 100 * int((predicted == gold).sum()) / len(gold)


def measures_of(counts: Counts, labels: Sequence[str]) -> dict[str, Any]:
    """The fields of a `SplitScore` that follow from its counts."""
    built_in = (METRICS[name] for name in BUILT_IN)
    return {
        **{own.measure: own.of(counts) for own in built_in if counts.groups or not own.needs_groups},
        "n": counts.total,
        "predicted": dict(zip(labels, counts.predicted.tolist(), strict=True)),
        "gold": dict(zip(labels, counts.gold.tolist(), strict=True)),
        "chance": 100 * int(counts.predicted @ counts.gold) / counts.total**2,
    }


def split_score(
    answers: Answers,
    labels: Sequence[str],
    label_of_class: Sequence[int] | None,
    stage: str,
    control: dict[str, Any] | None = None,
) -> SplitScore:
    area = None
    if answers.scores is not None and label_of_class:
        area = auroc(log_scores(answers.scores), answers.gold, label_of_class)
    counts, by_group = count(answers.predicted, answers.gold, len(labels), answers.groups), None
    if answers.groups and (own := counts.groups):
        by_group = [
            GroupScore(label=labels[label], attribute=value, n=size, accuracy=100 * correct / size)
            for value, label, size, correct in zip(
                answers.groups.values, own.labels, own.sizes, own.correct, strict=True
            )
        ]
    return SplitScore(
        **measures_of(counts, labels),
        groups=by_group,
        auroc=area,
        label_of_class=list(label_of_class) if label_of_class else None,
        stage=stage,
        control=control,
    )


def best_constant(gold: Sequence[int], metric: str = metrics.ACCURACY) -> float:
    """Under every built-in metric the best constant answer is the commonest label."""
    sizes = np.array(gold)
    if METRICS[metric].needs_groups:
        return 100.0 * int(np.count_nonzero(sizes) == 1)
    answers = [int(sizes.argmax())] if metric in BUILT_IN else range(len(sizes))
    always = ((np.arange(len(sizes)) == answer).astype(float) for answer in answers)
    return max(METRICS[metric](Counts(sizes, sizes, sizes).guessing(shares)) for shares in always)
