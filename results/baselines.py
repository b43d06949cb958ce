"""The baseline's per-example class scores, from which every method's placebo is made."""

import numpy as np

from bench.results import scoring
from bench.results.placebo import Placebo, ScoredSplit
from bench.results.predictions import read_answers
from bench.results.records import ID_SPLIT
from bench.results.sources import Score, Seeds

BaselineScores = dict[int, dict[str, ScoredSplit]]
"""Of one task, by seed and split. A seed is there only if it has scores on dev."""


def read_baseline(on_dev: Seeds) -> BaselineScores:
    by_seed = {seed: _scored_splits(score) for seed, score in on_dev.items()}
    return {seed: splits for seed, splits in by_seed.items() if ID_SPLIT in splits}


def fit_placebos(baseline: BaselineScores, on_dev: Seeds) -> dict[int, Placebo]:
    """For each seed that the baseline has scores for, and in which the method has predictions on dev."""
    dev_scores = {seed: own.record.scores[ID_SPLIT] for seed, own in on_dev.items() if own.record and seed in baseline}
    return {
        seed: Placebo.fit(baseline[seed][ID_SPLIT], list(score.predicted.values()), score.accuracy)
        for seed, score in dev_scores.items()
    }


def _scored_splits(score: Score) -> dict[str, ScoredSplit]:
    if not (score.record and score.folder):
        return {}
    return {
        split: ScoredSplit(np.ascontiguousarray(scoring.log_scores(own.scores).T), own.gold, merge, own.groups)
        for split, own in read_answers(score.folder, score.record).items()
        if own.scores is not None and (merge := score.record.scores[split].label_of_class)
        if own.groups or not score.record.scores[split].groups
    }
