"""Gives scores the measures that their records lack: later ones, and plugins'. The stored files are not changed."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from bench.results import examples, scoring
from bench.results.metrics import Counts, Metric
from bench.results.predictions import read_answers
from bench.results.records import ID_SPLIT, Record, SplitScore
from bench.results.sources import Results, Score

ROUNDING = 1e-4
GoldCounts = Mapping[str, list[int]]
"""The number of examples with each label, by the digest of the split."""


def completed(results: Results) -> Results:
    """From each record's predictions, or without them from its counts, which are enough where two labels occur."""
    runs = {id(s.record): (s.folder, s.record) for s in results.scores if s.folder and s.record}
    if all(_is_complete(record) for _, record in runs.values()):
        return results
    stored_merge = cache(_stored_merge)
    with ThreadPoolExecutor(2) as pool:
        records = list(pool.map(lambda run: _from_predictions(run[0], run[1], stored_merge), runs.values()))
    gold = _gold_counts(records)
    whole = {key: _from_counts(record, gold) for key, record in zip(runs, records, strict=True)}
    return replace(results, scores=[s.with_record(whole[id(s.record)]) if s.record else s for s in results.scores])


def with_metric(results: Results, metric: Metric) -> Results:
    """For a plugin's metric. A score whose counts cannot be had is left without it."""
    runs = {id(s.record): (s.folder, s.record) for s in results.scores if s.folder and s.record}
    answers = {key: read_answers(*run) for key, run in runs.items()}

    def measured(score: Score) -> Score:
        if not score.record:
            return score
        stored, own = score.record.scores[score.split], answers.get(id(score.record), {}).get(score.split)
        if own:
            counts: Counts | None = scoring.count(own.predicted, own.gold, len(stored.predicted), own.groups)
        else:
            counts = _two_label_counts(stored, list(stored.gold.values())) if stored.gold else None
        if counts is None or (metric.needs_groups and not counts.groups):
            return score
        return replace(score, measures={**score.measures, metric.measure: metric(counts)})

    return replace(results, scores=list(map(measured, results.scores)))


def _is_complete(record: Record) -> bool:
    return all(score.gold for score in record.scores.values())


def _from_predictions(root: Path, record: Record, stored_merge: Callable[[Path], list[int] | None]) -> Record:
    if _is_complete(record) or not (answers := read_answers(root, record)):
        return record
    scores = {}
    for split, old in record.scores.items():
        labels = list(old.predicted)
        merge = stored_merge(examples.ExampleFiles.of(root, record.task, record.data, split).facts)
        if merge is None and ID_SPLIT in record.scores:
            merge = _merge_by_name(list(record.scores[ID_SPLIT].predicted), labels)
        scores[split] = _filled(old, vars(scoring.split_score(answers[split], labels, merge, old.stage)))
    return record.model_copy(update={"scores": scores})


def _filled(score: SplitScore, found: Mapping[str, object]) -> SplitScore:
    """What a record states is never replaced."""
    return score.model_copy(update={name: value for name, value in found.items() if getattr(score, name) is None})


def _stored_merge(path: Path) -> list[int] | None:
    facts = examples.load(path)
    return None if facts is None else list(facts.attrs["label_of_class"])


def _merge_by_name(classes: Sequence[str], labels: list[str]) -> list[int] | None:
    """Without its table of examples, a split's merge is known only if one label is left for the other classes."""
    if list(classes) == labels:
        return list(range(len(labels)))
    new = [label for label in labels if label not in classes]
    return [labels.index(name if name in labels else new[0]) for name in classes] if len(new) == 1 else None


def _gold_counts(records: Sequence[Record]) -> GoldCounts:
    scores = [(record.data[split].digest, own) for record in records for split, own in record.scores.items()]
    solved = {digest: gold for digest, own in scores if not own.gold and (gold := _gold_from_chance(own))}
    return solved | {digest: list(own.gold.values()) for digest, own in scores if own.gold}


def _gold_from_chance(score: SplitScore) -> list[int] | None:
    """With two labels, `chance` is linear in the number of examples that have the first."""
    if score.chance is None or len(score.predicted) != 2 or len(set(score.predicted.values())) == 1:
        return None
    (first, second), n = score.predicted.values(), score.n
    gold = _whole((score.chance * n**2 / 100 - second * n) / (first - second), n)
    return None if gold is None else [gold, n - gold]


def _from_counts(record: Record, gold: GoldCounts) -> Record:
    scores = dict(record.scores)
    for split, score in record.scores.items():
        sizes = gold.get(record.data[split].digest)
        if sizes and not score.gold and (counts := _two_label_counts(score, sizes)):
            scores[split] = _filled(score, scoring.measures_of(counts, list(score.predicted)))
    return record.model_copy(update={"scores": scores})


def _two_label_counts(score: SplitScore, sizes: list[int]) -> Counts | None:
    """A two-by-two table of counts is fixed by its margins and the sum of its diagonal."""
    gold, predicted = np.array(sizes), np.array(list(score.predicted.values()))
    if len(used := np.flatnonzero(gold + predicted)) != 2:
        return None
    right, correct = score.accuracy * score.n / 100, np.zeros_like(gold)
    for label, other in (used, used[::-1]):
        own = _whole((right + predicted[label] - gold[other]) / 2, min(gold[label], predicted[label]))
        if own is None:
            return None
        correct[label] = own
    return Counts(gold, predicted, correct)


def _whole(number: float, most: int) -> int | None:
    return round(number) if abs(number - round(number)) < ROUNDING and 0 <= round(number) <= most else None
