"""All that is known about one split, for every kind of row: who gave which label to which example, in which seed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.core.errors import ResultsError
from bench.results import examples, scoring
from bench.results.metrics import Counts, Metric
from bench.results.placebo import ScoredSplit
from bench.results.predictions import ROUNDING, Located, indices, predictions_file, predictions_path, read_answers
from bench.results.scoring import Answers, Groups, Labels
from bench.results.sources import Cells, Results, Score, Seeds, TaskSplit, by_column

AnswerReader = Callable[[Located], Mapping[str, Answers]]


@dataclass(frozen=True, eq=False)
class Evidence:
    """Records that share a table have equal digests, so an example has the same place in each."""

    split: str
    rows: Mapping[str, Seeds]
    read: AnswerReader = field(repr=False)

    @cached_property
    def examples(self) -> pd.DataFrame | None:
        """The stored table of examples, by preference a trained run's. Without one, what any predictions say."""
        runs = sorted(self._runs, key=lambda run: (bool(run[1].external), run[0]))
        for root, record in {run[0]: run for run in reversed(runs)}.values():
            table = examples.load(examples.ExampleFiles.of(root, record.task, record.data, self.split).facts)
            if table is not None:
                return table
        for run in (run for run in runs if predictions_file(*run) and self.read(run)):
            table = pd.read_parquet(predictions_path(*run))
            return table[table["split"] == self.split].dropna(axis="columns", how="all").reset_index(drop=True)
        return None

    @property
    def described(self) -> bool:
        """Whether overlaps and clusters are known, which predictions alone do not tell."""
        return self.examples is not None and set(examples.SEEN_IN) <= set(self.examples.columns)

    @cached_property
    def labels(self) -> list[str]:
        return list(self._runs[0][1].scores[self.split].predicted)

    @cached_property
    def gold(self) -> Labels | None:
        if self.examples is None:
            return None
        codes, names = pd.factorize(self.examples["gold"])
        return indices(list(names), self.labels)[codes]

    @cached_property
    def groups(self) -> Groups | None:
        return None if self.examples is None or self.gold is None else scoring.groups_of(self.examples, self.gold)

    def predicted(self, score: Score) -> Labels | None:
        """One seed's label for each example."""
        labels = score.record.scores[self.split].predicted_labels if score.record else None
        if labels is None or self.gold is None:
            return None
        if abs(scoring.accuracy(labels, self.gold) - score.accuracy) > ROUNDING:
            raise ResultsError(
                f"the predictions of {score.run} on {score.split} do not give the accuracy in its record. "
                "Delete that record, and repeat the command that made it."
            )
        return labels

    @cached_property
    def right(self) -> dict[str, NDArray[np.bool_]]:
        """[seed, example], for each row whose every seed has its labels."""
        found = {}
        for method, seeds in self.rows.items():
            labels = [given for given in map(self.predicted, seeds.values()) if given is not None]
            if len(labels) == len(seeds):
                found[method] = np.stack([given == self.gold for given in labels])
        return found

    def scored(self, score: Score) -> ScoredSplit | None:
        """One seed's class scores."""
        if not (score.record and score.folder and (answers := self.read((score.folder, score.record)).get(self.split))):
            return None
        stored = score.record.scores[self.split]
        if answers.scores is None or not stored.label_of_class or (stored.groups and not answers.groups):
            return None
        log_scores = np.ascontiguousarray(scoring.log_scores(answers.scores).T)
        return ScoredSplit(log_scores, answers.gold, stored.label_of_class, answers.groups)

    def counts(self, score: Score) -> Counts | None:
        if (labels := self.predicted(score)) is not None and self.gold is not None:
            return scoring.count(labels, self.gold, len(self.labels), self.groups)
        stored = score.record.scores[self.split] if score.record else None
        return scoring.two_label_counts(stored, list(stored.gold.values())) if stored and stored.gold else None

    @cached_property
    def _runs(self) -> list[Located]:
        scores = (score for seeds in self.rows.values() for score in seeds.values())
        return [(score.folder, score.record) for score in scores if score.folder and score.record]


def evidence_of(cells: Cells) -> dict[TaskSplit, Evidence]:
    """A run's file of predictions holds all its splits, and is read once for them."""
    read: dict[object, Mapping[str, Answers]] = {}

    def reader(run: Located) -> Mapping[str, Answers]:
        if (place := (run[0], run[1].name)) not in read:
            read[place] = read_answers(*run)
        return read[place]

    return {column: Evidence(column[1], rows, reader) for column, rows in cells.items()}


def with_metric(results: Results, metric: Metric) -> Results:
    """For a plugin's metric, which no record holds. A score whose counts cannot be had is left without it."""
    evidence = evidence_of(by_column(results.scores))

    def measured(score: Score) -> Score:
        counts = evidence[score.task, score.split].counts(score)
        if counts is None or (metric.needs_groups and not counts.groups):
            return score
        return replace(score, measures={**score.measures, metric.measure: metric(counts)})

    return replace(results, scores=list(map(measured, results.scores)))
