"""Each method's standing over all tasks: its average gain, what that costs, and whether it may be ranked."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, get_args

from bench.results import flags, statistics
from bench.results.comparisons import compare
from bench.results.records import ID_SPLIT, Record
from bench.results.sources import Column, Results, Seeds

Group = Literal["ranked", "incomplete", "flagged", "known shortcut", "reads test inputs", "external"]
"""In the order of the leaderboard."""
ByTask = dict[str, Seeds]


@dataclass(frozen=True)
class Overall:
    group: Group
    rank: int | None
    """Within the group. A row that is flagged or lacks a split has none."""
    ood_mean: float | None
    ood_gain: float | None
    ood_gain_interval: tuple[float, float] | None
    id_change: float | None
    id_change_interval: tuple[float, float] | None
    flagged_on: list[str]
    """The tasks where a seed is at chance on dev, or gives one label to a whole split."""
    train_examples: float | None
    """Like the seconds, the mean over seeds, summed over the tasks."""
    train_seconds: float | None


def overall(results: Results, scores: Mapping[Column, Mapping[str, Seeds]], baseline: str | None) -> dict[str, Overall]:
    """In the order of the leaderboard: the baseline, then each group by its unrounded OOD accuracy."""
    records = defaultdict(list)
    for record in results.records:
        records[record.method].append(record)
    base = _Means.of(scores, baseline, results.tasks) if baseline else _Means({}, {})
    rows = {name: _row(_Means.of(scores, name, results.tasks), base, records[name]) for name in results.methods}
    if baseline and baseline in rows:
        rows[baseline] = replace(rows[baseline], ood_gain_interval=None, id_change_interval=None)
    order = sorted(rows, key=lambda name: (get_args(Group).index(rows[name].group), -(rows[name].ood_mean or 0)))
    ranked: Counter[Group] = Counter()
    ranks: dict[tuple[Group, float], int] = {}
    for name in order:
        if (mean := rows[name].ood_mean) is not None and not rows[name].flagged_on:
            ranked[group := rows[name].group] += 1
            rows[name] = replace(rows[name], rank=ranks.setdefault((group, round(mean, 9)), ranked[group]))
    return {name: rows[name] for name in sorted(order, key=lambda name: name != baseline)}


def ood_by_seed(scores: Mapping[Column, Mapping[str, Seeds]], method: str, task: str) -> Seeds:
    """The mean over the task's OOD splits, for each seed that has them all."""
    splits = [
        cells.get(method, {}) for (own, split), cells in scores.items() if own == task and split != ID_SPLIT and cells
    ]
    return {
        seed: replace(score, accuracy=fmean(seeds[seed].accuracy for seeds in splits))
        for seed, score in (splits[0] if splits else {}).items()
        if all(seed in seeds for seeds in splits)
    }


def is_degenerate(record: Record) -> bool:
    """Below chance on an OOD split is no fault: it is what a shortcut leads to."""
    at_chance = ID_SPLIT in record.scores and flags.score_at_chance(record.scores[ID_SPLIT])
    return at_chance or any(map(flags.one_label, record.scores.values()))


@dataclass(frozen=True)
class _Means:
    """Each is empty unless the method has every task that any method has."""

    dev: ByTask
    ood: ByTask

    @staticmethod
    def of(scores: Mapping[Column, Mapping[str, Seeds]], method: str, tasks: Sequence[str]) -> "_Means":
        filled = {(task, split == ID_SPLIT) for (task, split), cells in scores.items() if cells}
        dev = {task: scores[task, ID_SPLIT].get(method, {}) for task in tasks if (task, True) in filled}
        ood = {task: ood_by_seed(scores, method, task) for task in tasks if (task, False) in filled}
        present = all(dev.get(task) or ood.get(task) for task in dev | ood)
        return _Means(*(by_task if present and all(by_task.values()) else {} for by_task in (dev, ood)))


def _row(own: _Means, base: _Means, records: list[Record]) -> Overall:
    flagged_on = sorted({record.task for record in records if is_degenerate(record)})
    group: Group = "flagged" if flagged_on else "ranked" if own.ood else "incomplete"
    if any(record.external for record in records):
        group = "external"
    elif any(record.reads_test_inputs for record in records):
        group = "reads test inputs"
    elif any(record.known_shortcut for record in records):
        group = "known shortcut"
    mean = fmean(fmean(score.accuracy for score in seeds.values()) for seeds in own.ood.values()) if own.ood else None
    by_task = [[record for record in records if record.task == task and not record.external] for task in own.dev]
    known = by_task and all(by_task)
    examples = sum(fmean(record.train_examples for record in seeds) for seeds in by_task) if known else None
    seconds = sum(fmean(record.train_seconds for record in seeds) for seeds in by_task) if known else None
    return Overall(
        group, None, mean, *_change(own.ood, base.ood), *_change(own.dev, base.dev), flagged_on, examples, seconds
    )


def _change(own: ByTask, base: ByTask) -> tuple[float | None, tuple[float, float] | None]:
    return statistics.average([compare(own[task], base[task]) for task in own]) if own and base else (None, None)
