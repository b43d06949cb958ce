"""Whether two seeds of an outside row are one model's predictions. Counted twice, they would have no spread."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bench.results.predictions import read_answers
from bench.results.records import ID_SPLIT, Record
from bench.results.scoring import Answers

ROUNDING = 1e-5
"""Of a probability, between two passes of one model."""

Stored = tuple[Path, Record]


def are_equal(first: Answers, second: Answers) -> bool:
    if first.scores is not None and second.scores is not None:
        return bool(np.allclose(first.scores, second.scores, rtol=0, atol=ROUNDING)) and _same_labels(first, second)
    return _same_labels(first, second)


def copied_splits(first: Mapping[str, Answers], second: Mapping[str, Answers]) -> list[str]:
    """The splits that show the two to be copies: all that they share, or any on which two models would not agree."""
    shared = [split for split in first if split in second]
    equal = [split for split in shared if are_equal(first[split], second[split])]
    return equal if equal == shared else [split for split in equal if _is_telling(split, first[split], second[split])]


def is_copy(first: Stored, second: Stored) -> bool:
    """Predictions are read only where the records cannot tell the two apart."""
    scores = first[1].scores, second[1].scores
    alike = [
        (score.accuracy, score.predicted) == (scores[1][split].accuracy, scores[1][split].predicted)
        for split, score in scores[0].items()
        if split in scores[1]
    ]
    if not any(alike):
        return False
    answers = read_answers(*first), read_answers(*second)
    return bool(copied_splits(*answers)) if all(answers) else scores[0] == scores[1]


def _same_labels(first: Answers, second: Answers) -> bool:
    return np.array_equal(first.predicted, second.predicted)


def _is_telling(split: str, first: Answers, second: Answers) -> bool:
    """Two models can both be perfect, or both give one label. Equal labels on dev alone make no gain look sure."""
    if first.scores is not None and second.scores is not None and _are_graded(first.scores):
        return True
    return split != ID_SPLIT and len(np.unique(first.predicted)) > 1 and bool((first.predicted != first.gold).any())


def _are_graded(scores: np.ndarray) -> bool:
    return bool(len(np.unique(scores.max(axis=1).round(3))) > scores.shape[1])
