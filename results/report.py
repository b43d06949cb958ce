"""A report's content, whatever its format: a summary of each cell, and each method's tests against the baseline."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean

from bench.results import flags, statistics
from bench.results.records import ID_SPLIT
from bench.results.sources import Results, Score, check_poolable
from bench.results.statistics import Comparison

Column = tuple[str, str]
"""(task, split)"""


@dataclass(frozen=True)
class Summary:
    mean: float
    std: float | None
    n_seeds: int
    planned_seeds: int
    one_label: bool
    """Whether any seed predicted a single label for nearly every example."""


@dataclass(frozen=True)
class Test:
    comparison: Comparison
    p_holm: float | None

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < statistics.ALPHA


@dataclass(frozen=True)
class Report:
    results: Results
    baseline: str | None
    methods: list[str]
    columns: list[Column]
    summary: dict[Column, dict[str, Summary]]
    tests: dict[Column, dict[str, Test]]
    known_shortcut: set[str]
    """Methods designed around the shortcut. They are ranked apart, after the others."""


def build_report(results: Results, baseline: str | None) -> Report:
    check_poolable(results)
    scores: dict[Column, dict[str, dict[int, Score]]] = defaultdict(lambda: defaultdict(dict))
    for score in sorted(results.scores, key=lambda score: (score.method, score.seed)):
        scores[score.task, score.split][score.method][score.seed] = score
    empty = {(record.task, split) for record in results.records for split in record.absent_splits}
    empty |= {(cell.task, ID_SPLIT) for cell in results.unfinished}
    columns = sorted(set(scores) | empty, key=lambda column: (column[0], column[1] != ID_SPLIT, column[1]))
    unfinished = Counter((cell.task, cell.method) for cell in results.unfinished)
    planned = unfinished + Counter(run[:2] for run in {(s.task, s.method, s.seed) for s in results.scores})
    summary = {
        column: {method: _summarise(seeds, planned[column[0], method]) for method, seeds in scores[column].items()}
        for column in columns
    }
    tests = {column: _test_family(scores[column], baseline) for column in columns}
    known = {record.method for record in results.records if record.known_shortcut}
    ranked = sorted(_ranked(results.methods, summary, baseline), key=lambda name: name in known and name != baseline)
    return Report(results, baseline, ranked, columns, summary, tests, known)


def _summarise(seeds: dict[int, Score], planned: int) -> Summary:
    accuracies = [score.accuracy for score in seeds.values()]
    counts = [score.record.scores[score.split] for score in seeds.values() if score.record]
    one_label = any(map(flags.one_label, counts))
    return Summary(fmean(accuracies), statistics.sample_std(accuracies), len(accuracies), planned, one_label)


def _test_family(by_method: dict[str, dict[int, Score]], baseline: str | None) -> dict[str, Test]:
    """Every method against the baseline on one split. Holm's family is the comparisons that have a p-value."""
    if baseline is None or baseline not in by_method:
        return {}
    comparisons = {name: _compare(seeds, by_method[baseline]) for name, seeds in by_method.items() if name != baseline}
    p_values = {name: comparison.p for name, comparison in comparisons.items() if comparison.p is not None}
    adjusted = dict(zip(p_values, statistics.holm(list(p_values.values())), strict=True))
    return {name: Test(comparison, adjusted.get(name)) for name, comparison in comparisons.items()}


def _compare(seeds: dict[int, Score], baseline: dict[int, Score]) -> Comparison:
    """Paired only where recorded checksums show shared weights. An equal seed or a shared teacher is not enough."""
    pairs = [(seeds[seed], baseline[seed]) for seed in seeds if seed in baseline]
    if pairs and all(
        ours.record and base.record and ours.record.shares_weights_with(base.record) for ours, base in pairs
    ):
        return statistics.paired([ours.accuracy for ours, _ in pairs], [base.accuracy for _, base in pairs])
    return statistics.welch([score.accuracy for score in seeds.values()], [s.accuracy for s in baseline.values()])


def _ranked(methods: list[str], summary: dict[Column, dict[str, Summary]], baseline: str | None) -> list[str]:
    """The baseline, then by OOD accuracy averaged within and then across tasks. Incomplete rows come last."""
    ood: dict[str, list[dict[str, Summary]]] = defaultdict(list)
    for (task, split), cells in summary.items():
        if split != ID_SPLIT and cells:
            ood[task].append(cells)

    def rank(method: str) -> tuple[int, float]:
        if method == baseline:
            return 0, 0
        if not ood or any(method not in cells for splits in ood.values() for cells in splits):
            return 2, 0
        return 1, -fmean(fmean(cells[method].mean for cells in splits) for splits in ood.values())

    return sorted(methods, key=rank)
