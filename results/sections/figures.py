"""What each plot of a report shows. `charts` is imported only when one is drawn."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

from bench.results.ranking import ood_by_seed
from bench.results.records import ID_SPLIT, Record
from bench.results.render.document import Block, Figure
from bench.results.report import Report
from bench.results.sections.wording import RANKED_APART, name, title

if TYPE_CHECKING:
    import matplotlib.figure

Means = dict[str, tuple[float, float]]
"""ID and OOD accuracy, by method."""


def plots(report: Report) -> Iterator[Block]:
    if any(family for (_, split), family in report.tests.items() if split != ID_SPLIT):
        caption = (
            f"Gain over {report.baseline} with its unadjusted 95% interval. A filled point survives Holm's correction; "
            "the average is not tested. A flagged method has a seed at chance on dev, or with one label for a split."
        )
        yield Figure("gains", caption, partial(_gains, report))
    for task in report.results.tasks:
        if means := _means(report, task):
            caption = (
                f"ID against OOD accuracy on {task}. The Pareto front is blue and the baseline orange. "
                "Crosses are flagged on this task or ranked apart, and cannot be on the front."
            )
            yield Figure(f"pareto {task}", caption, partial(_pareto, report, task, means))
    for task in report.results.tasks:
        if trained := _trained(report, task):
            caption = (
                f"Dev accuracy on {task} in each method's last stage: a line for each seed, with a dot at the epoch "
                "kept. Each panel has its own scale, and the dashes are the baseline's mean. "
                "Post-hoc rules and solvers have no curve of their own."
            )
            yield Figure(f"curves {task}", caption, partial(_curves, report, task, trained))


def pareto_front(points: Mapping[str, tuple[float, float]]) -> set[str]:
    """Those that no other point equals or beats on both axes without being the same point."""
    return {
        method
        for method, own in points.items()
        if not any(other != own and other[0] >= own[0] and other[1] >= own[1] for other in points.values())
    }


def _means(report: Report, task: str) -> Means:
    return {
        method: (summary.mean, fmean(score.accuracy for score in seeds.values()))
        for method, summary in report.summary.get((task, ID_SPLIT), {}).items()
        if (seeds := ood_by_seed(report.scores, method, task))
    }


def _trained(report: Report, task: str) -> dict[str, list[Record]]:
    records = defaultdict(list)
    for record in report.results.trained:
        own_model = record.parent not in report.overall
        if record.task == task and own_model and any("train_loss" in epoch for epoch in record.final_stage.epochs):
            records[record.method].append(record)
    return {method: records[method] for method in report.methods if method in records}


def _pareto(report: Report, task: str, means: Means) -> "matplotlib.figure.Figure":
    from bench.results.render import charts

    rows = report.overall
    eligible = {
        m: own for m, own in means.items() if task not in rows[m].flagged_on and rows[m].group not in RANKED_APART
    }
    front = pareto_front(eligible)
    points = [
        charts.Point(name(report, method), *own, method in front, method == report.baseline, method in eligible)
        for method, own in means.items()
    ]
    splits = [split for (own, split), cells in report.scores.items() if own == task and split != ID_SPLIT and cells]
    return charts.scatter(points, f"Accuracy on {task} dev (ID), %", f"OOD accuracy, %\n({', '.join(splits)})")


def _gains(report: Report) -> "matplotlib.figure.Figure":
    from bench.results.render import charts

    labels = {
        m: name(report, m) + " (flagged)" * bool(report.overall[m].flagged_on)
        for m in report.methods
        if m != report.baseline
    }
    panels = {
        title(column): {
            labels[method]: charts.Estimate(test.comparison.diff, test.comparison.interval, test.significant)
            for (method, _), test in family.items()
        }
        for column, family in report.tests.items()
        if family and column[1] != ID_SPLIT
    }
    average = {
        labels[method]: charts.Estimate(row.ood_gain, row.ood_gain_interval, marked=False)
        for method, row in report.overall.items()
        if method in labels and row.ood_gain is not None
    }
    shown = {"OOD average": average} | panels if average and len(panels) > 1 else panels
    return charts.forest(list(labels.values()), shown, f"Points of accuracy over {report.baseline}")


def _curves(report: Report, task: str, trained: Mapping[str, list[Record]]) -> "matplotlib.figure.Figure":
    from bench.results.render import charts

    def curve(record: Record) -> charts.Curve:
        stage = record.final_stage
        kept = stage.best_epoch if record.checkpoint == "best" else None
        return charts.Curve([epoch["dev"]["accuracy"] for epoch in stage.epochs], kept or len(stage.epochs))

    base = report.summary[task, ID_SPLIT].get(report.baseline or "")
    panels = {method: list(map(curve, records)) for method, records in trained.items()}
    return charts.curves(panels, base.mean if base else None, f"{task} dev (ID), %")
