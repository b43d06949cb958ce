"""A report's content, whatever its format. Each part is worked out when a section first asks for it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, get_args

from bench.core.errors import ResultsError
from bench.core.names import ID_SPLIT
from bench.results import breakdowns, comparisons, flags, published, ranking, verdicts
from bench.results.breakdowns import GroupResults, Leakage, Slice
from bench.results.comparisons import Pair, Tests
from bench.results.evidence import Evidence, evidence_of
from bench.results.examples import LARGELY, share_in_train
from bench.results.metrics import ACCURACY, METRICS, RANK_BY
from bench.results.placebo import BaselineScores, Placebo, fit_placebos
from bench.results.predictions import is_damaged
from bench.results.records import Record, Supervision
from bench.results.sources import Cells, Results, Score, Seeds, TaskSplit, by_column, check_poolable
from bench.results.statistics import Sample
from bench.results.verdicts import Claim, Verdict, collapsed_rows, split_facts


@dataclass(frozen=True)
class Summary(Sample):
    planned_seeds: int
    one_label: bool
    """Whether any seed predicted a single label for nearly every example."""
    truncated: float | None
    """The share of the examples that were too long to be read whole, in percent, where that is known."""


class Report:
    def __init__(
        self,
        results: Results,
        baseline: str | None,
        metric: str | None = None,
        rank_by: str = RANK_BY[0],
        hidden: Results | None = None,
    ) -> None:
        """With no `metric`, each task's own is used. `hidden` holds the results of the sources' other methods, which
        count only towards a split's signal.
        """
        check_poolable(results)
        self.results, self.baseline, self._metric, self.rank_by = results, baseline, metric, rank_by
        self._id_tests = {(score.task, score.split) for score in results.scores if score.is_id_test}
        scores = by_column(_under(self.metric_of((score.task, score.split)), score) for score in results.scores)
        empty = {(record.task, split) for record in results.records for split in record.absent_splits}
        empty |= {(cell.task, ID_SPLIT) for cell in results.unfinished}
        self.columns = sorted(
            set(scores) | empty, key=lambda column: (column[0], column[1] != ID_SPLIT, self.is_ood(column), column[1])
        )
        self.scores = {column: scores.get(column, {}) for column in self.columns}
        self.tables: dict[str, list[dict[str, Any]]] = {}
        hidden = hidden or Results([])
        every_score = [*results.scores, *filter(self._has_the_same_data, hidden.scores)]
        self.splits = split_facts(self.columns, Results(every_score, [*results.unfinished, *hidden.unfinished]))

    @cached_property
    def overall(self) -> dict[str, ranking.Overall]:
        by_verdict = self.verdicts if self.rank_by != ACCURACY else None
        return ranking.overall(self.results, self.counted, self.on_id, self.baseline, by_verdict)

    @cached_property
    def methods(self) -> list[str]:
        return list(self.overall)

    @cached_property
    def counted(self) -> Cells:
        """The OOD scores that enter averages and ranks: those of the splits that have signal."""
        kept = [column for column in self.ood_columns if self.rank_by == ACCURACY or not self.lacks_signal(column)]
        return {column: self.scores[column] for column in kept}

    @cached_property
    def on_id(self) -> dict[str, dict[str, Seeds]]:
        """By task and method: the scores that the ID change compares."""
        return {
            task: {
                method: {seed: _under(self.id_metric(task), score) for seed, score in seeds.items()}
                for method, seeds in self.scores.get(self.id_column(task), {}).items()
            }
            for task in self.results.tasks
        }

    @cached_property
    def metric(self) -> str | None:
        """None if the splits have different metrics."""
        used = {self.metric_of(column) for column in self.columns if self.scores[column]}
        return used.pop() if len(used) == 1 else None

    @cached_property
    def has_groups(self) -> bool:
        return any(data.groups for data in self.results.data.values())

    @cached_property
    def has_placebos(self) -> bool:
        """Whether any gain that counts has been checked against a placebo."""
        return ranking.has_placebos(self.counted, self.verdicts)

    @property
    def ranked_by_placebo(self) -> bool:
        return self.rank_by != ACCURACY and self.has_placebos

    @cached_property
    def least_supervision(self) -> Supervision:
        told = (row.supervision for row in self.overall.values() if row.supervision)
        return min(told, key=get_args(Supervision).index, default="nothing")

    @cached_property
    def all_external(self) -> bool:
        return all(row.group == "external" for row in self.overall.values())

    @cached_property
    def ood_columns(self) -> list[TaskSplit]:
        """Those that can be judged."""
        with_scores = [column for column in self.columns if self.is_ood(column) and self.scores[column]]
        return [column for column in with_scores if column not in self.largely_in_train]

    @cached_property
    def largely_in_train(self) -> dict[TaskSplit, float]:
        """The splits that mostly repeat training rows, each with that share. They get no verdict."""
        shares = {}
        for column, by_method in self.scores.items():
            scores = (score for seeds in by_method.values() for score in seeds.values())
            by_folder = {score.folder: score.record for score in scores if score.folder and score.record}
            shares[column] = min((share_in_train(*stored, column[1]) for stored in by_folder.items()), default=0)
        return {column: share for column, share in shares.items() if share > LARGELY}

    @cached_property
    def damaged(self) -> list[Record]:
        """The records whose predictions are not those that were stored."""
        runs = [(s.folder, s.record) for s in self.results.scores if s.folder and s.record and s.stands_for_record]
        return [record for folder, record in runs if is_damaged(folder, record)]

    @cached_property
    def baseline_scores(self) -> dict[str, BaselineScores]:
        return {task: self._baseline_scores(task) for task in self.results.tasks}

    @cached_property
    def verdicts(self) -> dict[TaskSplit, dict[str, Verdict]]:
        """For each OOD split, of each method that has it and is not the baseline."""
        placebos = {
            (task, method): fit_placebos(scored, self.on_dev(task, method))
            for task, scored in self.baseline_scores.items()
            for method, _ in self._against_baseline
        }
        collapsed = collapsed_rows(self.results)
        return {
            column: verdicts.judge(
                {method: self._claim(column, method, placebos[column[0], method]) for method, _ in self.tests[column]},
                signal=self.splits[column].signal,
                at_chance={method for task, method in collapsed if task == column[0]},
            )
            for column in self.ood_columns
        }

    @cached_property
    def summary(self) -> dict[TaskSplit, dict[str, Summary]]:
        planned = Counter((cell.task, cell.method) for cell in self.results.unfinished)
        planned += Counter(run[:2] for run in {(s.task, s.method, s.seed) for s in self.results.scores})
        return {
            column: {method: _summarise(seeds, planned[column[0], method]) for method, seeds in by_method.items()}
            for column, by_method in self.scores.items()
        }

    @cached_property
    def tests(self) -> dict[TaskSplit, Tests]:
        return self._families(self._against_baseline)

    @cached_property
    def parent_tests(self) -> dict[TaskSplit, Tests]:
        parents = {record.method: record.parent for record in self.results.records if record.parent}
        return self._families([(method, parents[method]) for method in self.methods if method in parents])

    @cached_property
    def pair_tests(self) -> dict[TaskSplit, Tests]:
        return self._families([(later, earlier) for earlier, later in combinations(self.methods, 2)])

    @cached_property
    def evidence(self) -> dict[TaskSplit, Evidence]:
        return evidence_of(self.scores)

    @cached_property
    def by_example(self) -> dict[TaskSplit, Evidence]:
        """The splits on which some row has a label for each example."""
        return {column: evidence for column, evidence in self.evidence.items() if evidence.right}

    @cached_property
    def crossed_tests(self) -> dict[TaskSplit, tuple[Tests, str]]:
        return {
            column: breakdowns.crossed_tests(evidence, self.scores[column], self._against_baseline)
            for column, evidence in self.by_example.items()
            if evidence.described and column in self.ood_columns and self.metric_of(column) == ACCURACY
        }

    @cached_property
    def slices(self) -> dict[TaskSplit, list[Slice]]:
        return {column: breakdowns.slices(evidence) for column, evidence in self.by_example.items()}

    @cached_property
    def groups(self) -> dict[TaskSplit, list[GroupResults]]:
        return {column: found for column, by_method in self.scores.items() if (found := breakdowns.by_group(by_method))}

    @cached_property
    def checkpoints(self) -> dict[TaskSplit, dict[str, breakdowns.SingleModel]]:
        """Of the outside models that have one seed, in the order of the leaderboard."""
        found = {}
        for column, by_method in self.scores.items():
            alone = [next(iter(seeds.values())) for name in self.methods if len(seeds := by_method.get(name, {})) == 1]
            if outside := {score.method: score for score in alone if score.record and score.record.external}:
                found[column] = breakdowns.checkpoints(outside, self.by_example.get(column))
        return found

    @cached_property
    def leakage(self) -> dict[TaskSplit, Leakage]:
        return {
            column: breakdowns.leakage(evidence, is_dev=column[1] == ID_SPLIT)
            for column, evidence in self.by_example.items()
            if evidence.described
        }

    @cached_property
    def published(self) -> dict[TaskSplit, dict[str, published.Gap]]:
        return published.gaps(self.scores)

    def test(self, column: TaskSplit, method: str) -> comparisons.Test | None:
        return self.tests[column].get((method, self.baseline or ""))

    def on_dev(self, task: str, method: str | None) -> Seeds:
        return self.scores.get((task, ID_SPLIT), {}).get(method or "", {})

    def lacks_signal(self, column: TaskSplit) -> bool:
        return self.is_ood(column) and not self.splits[column].signal

    def is_ood(self, column: TaskSplit) -> bool:
        return column[1] != ID_SPLIT and column not in self._id_tests

    def metric_of(self, column: TaskSplit) -> str:
        data = self.results.data.get(column)
        return self._metric or (data and data.metric) or ACCURACY

    def id_column(self, task: str) -> TaskSplit:
        """The task's ID test split if it has one, and otherwise dev."""
        return min((column for column in self._id_tests if column[0] == task), default=(task, ID_SPLIT))

    def id_metric(self, task: str) -> str:
        """A gain on the worst group is paid for in overall accuracy, so that is what the ID change measures."""
        metric = self.metric_of(self.id_column(task))
        return ACCURACY if METRICS[metric].needs_groups else metric

    def title(self, column: TaskSplit) -> str:
        data = self.results.data.get(column)
        kind = " (mined)" if data and data.mined else "" if self.is_ood(column) else " (ID)"
        return " ".join(column) + kind

    @property
    def _against_baseline(self) -> list[Pair]:
        others = [method for method in self.results.methods if method != self.baseline]
        return [(method, self.baseline) for method in others] if self.baseline else []

    def _baseline_scores(self, task: str) -> BaselineScores:
        found: BaselineScores = defaultdict(dict)
        for (_, split), evidence in (item for item in self.evidence.items() if item[0][0] == task):
            for seed, score in evidence.rows.get(self.baseline or "", {}).items():
                if scored := evidence.scored(score):
                    found[seed][split] = scored
        return {seed: splits for seed, splits in found.items() if ID_SPLIT in splits}

    def _claim(self, column: TaskSplit, method: str, placebos: dict[int, Placebo]) -> Claim:
        (task, split), baseline = column, self.baseline or ""
        ours, base, scored = self.scores[column][method], self.scores[column][baseline], self.baseline_scores[task]
        checked = [
            (ours[seed].value, placebo.score(scored[seed][split], self.metric_of(column)), base[seed].value)
            for seed, placebo in placebos.items()
            if seed in ours and split in scored[seed]
        ]
        return Claim(self.tests[column][method, baseline], comparisons.spreads(ours, base), checked)

    def _has_the_same_data(self, score: Score) -> bool:
        shown = self.results.data.get((score.task, score.split))
        return not (shown and score.record) or score.record.data[score.split].digest == shown.digest

    def _families(self, pairs: list[Pair]) -> dict[TaskSplit, Tests]:
        return {
            column: comparisons.family(
                {
                    (ours, base): comparisons.compare(rows[ours], rows[base])
                    for ours, base in pairs
                    if ours in rows and base in rows
                }
            )
            for column, rows in self.scores.items()
        }


def _under(metric: str, score: Score) -> Score:
    if (measure := METRICS[metric].measure) in score.measures:
        return score if measure == score.measure else replace(score, measure=measure)
    if not score.record and METRICS[metric].registered_as:
        remedy = "A plugin's metric needs a run folder, with its predictions."
    elif not score.record:
        remedy = f"Give the table a column {measure!r}, with a percentage in every row."
    elif METRICS[metric].needs_groups:
        remedy = "Name an `attribute` in the task file and repeat the run, or leave the task out with --tasks."
    else:
        remedy = "Put its predictions (records/*.parquet) back, or repeat `bench run` if the folder has its stages."
    raise ResultsError(f"{score.run} has no {METRICS[metric].words} on {score.split}. {remedy}")


def _summarise(seeds: Seeds, planned: int) -> Summary:
    one_label = any(flags.one_label(score.record.scores[score.split]) for score in seeds.values() if score.record)
    shares = [score.record.scores[score.split].truncated for score in seeds.values() if score.record]
    truncated = max((share for share in shares if share is not None), default=None)
    sample = Sample.of([score.value for score in seeds.values()])
    return Summary(**vars(sample), planned_seeds=planned, one_label=one_label, truncated=truncated)
