"""A report's content, whatever its format. Each part is worked out when a section first asks for it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from bench.results import breakdowns, comparisons, flags, published, ranking
from bench.results.breakdowns import Leakage, Slice
from bench.results.comparisons import Family, Pair
from bench.results.outcomes import Outcomes, read_outcomes
from bench.results.pooling import check_poolable
from bench.results.records import ID_SPLIT
from bench.results.sources import Column, Results, Seeds
from bench.results.statistics import Sample


@dataclass(frozen=True)
class Summary(Sample):
    planned_seeds: int
    one_label: bool
    """Whether any seed predicted a single label for nearly every example."""


class Report:
    def __init__(self, results: Results, baseline: str | None) -> None:
        check_poolable(results)
        self.results, self.baseline = results, baseline
        scores: dict[Column, dict[str, Seeds]] = defaultdict(dict)
        for score in sorted(results.scores, key=lambda score: (score.method, score.seed)):
            scores[score.task, score.split].setdefault(score.method, {})[score.seed] = score
        empty = {(record.task, split) for record in results.records for split in record.absent_splits}
        empty |= {(cell.task, ID_SPLIT) for cell in results.unfinished}
        self.columns = sorted(set(scores) | empty, key=lambda column: (column[0], column[1] != ID_SPLIT, column[1]))
        self.scores = {column: scores[column] for column in self.columns}
        self.overall = ranking.overall(results, self.scores, baseline)
        self.methods = list(self.overall)

    @cached_property
    def summary(self) -> dict[Column, dict[str, Summary]]:
        planned = Counter((cell.task, cell.method) for cell in self.results.unfinished)
        planned += Counter(run[:2] for run in {(s.task, s.method, s.seed) for s in self.results.scores})
        return {
            column: {method: _summarise(seeds, planned[column[0], method]) for method, seeds in by_method.items()}
            for column, by_method in self.scores.items()
        }

    @cached_property
    def tests(self) -> dict[Column, Family]:
        return self._families(self._against_baseline)

    @cached_property
    def parent_tests(self) -> dict[Column, Family]:
        parents = {record.method: record.parent for record in self.results.records if record.parent}
        return self._families([(method, parents[method]) for method in self.methods if method in parents])

    @cached_property
    def pair_tests(self) -> dict[Column, Family]:
        return self._families([(later, earlier) for earlier, later in combinations(self.methods, 2)])

    @cached_property
    def outcomes(self) -> dict[Column, Outcomes]:
        return {column: own for task in self.results.tasks for column, own in read_outcomes(self.scores, task).items()}

    @cached_property
    def crossed_tests(self) -> dict[Column, tuple[Family, str]]:
        return {
            column: breakdowns.crossed_tests(outcomes, self.scores[column], self._against_baseline)
            for column, outcomes in self.outcomes.items()
            if outcomes.described and column[1] != ID_SPLIT
        }

    @cached_property
    def slices(self) -> dict[Column, list[Slice]]:
        return {column: breakdowns.slices(outcomes) for column, outcomes in self.outcomes.items()}

    @cached_property
    def leakage(self) -> dict[Column, Leakage]:
        return {
            column: breakdowns.leakage(outcomes, is_dev=column[1] == ID_SPLIT)
            for column, outcomes in self.outcomes.items()
            if outcomes.described
        }

    @cached_property
    def published(self) -> dict[Column, dict[str, published.Gap]]:
        return published.gaps(self.scores)

    def test(self, column: Column, method: str) -> comparisons.Test | None:
        return self.tests[column].get((method, self.baseline or ""))

    @property
    def _against_baseline(self) -> list[Pair]:
        return [(method, self.baseline) for method in self.methods if method != self.baseline] if self.baseline else []

    def _families(self, pairs: list[Pair]) -> dict[Column, Family]:
        return {
            column: comparisons.family(
                {
                    (ours, base): comparisons.compare(own[ours], own[base])
                    for ours, base in pairs
                    if ours in own and base in own
                }
            )
            for column, own in self.scores.items()
        }


def _summarise(seeds: Seeds, planned: int) -> Summary:
    one_label = any(flags.one_label(score.record.scores[score.split]) for score in seeds.values() if score.record)
    return Summary(
        **vars(Sample.of([score.accuracy for score in seeds.values()])), planned_seeds=planned, one_label=one_label
    )
