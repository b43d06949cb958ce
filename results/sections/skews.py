"""Gain against skew: how strong a shortcut has to be before a method pays."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from bench.results.render.document import Figure
from bench.results.report import Report
from bench.results.sections.wording import metric_name, name
from bench.results.sources import Column

if TYPE_CHECKING:
    import matplotlib.figure


def skew_plots(report: Report) -> Iterator[Figure]:
    """One for each OOD split that was scored under two skews or more of one task."""
    sweeps: dict[tuple[str, str, int], dict[float, Column]] = defaultdict(dict)
    for column in report.ood_columns:
        train = report.results.data.get((column[0], "train"))
        if train and train.skew and report.verdicts[column] and not report.lacks_signal(column):
            sweeps[column[0].partition(":skew=")[0], column[1], train.rows][
                round(train.skew_reached or train.skew, 3)
            ] = column
    for (task, split, rows), columns in sweeps.items():
        if len(columns) > 1:
            caption = (
                f"Gain over {report.baseline} on {task} {split}, with its unadjusted 95% interval, against the share "
                f"of train in which the attribute agrees with the label. Every skew trains on {rows:,} rows. "
                "The dashes are the net gain over the placebo, and a filled point is a method that helps."
            )
            yield Figure(f"skew {task} {split}", caption, partial(_draw, report, dict(sorted(columns.items()))))


def _draw(report: Report, columns: Mapping[float, Column]) -> "matplotlib.figure.Figure":
    from bench.results.render import charts

    panels = {
        name(report, method): {
            skew: charts.Estimate(own.gain, test.comparison.interval, own.verdict == "helps", own.placebo_gain)
            for skew, column in columns.items()
            if (own := report.verdicts[column].get(method)) and (test := report.test(column, method))
        }
        for method in report.methods
    }
    y_label = f"Points of {metric_name(report, columns.values())}"
    return charts.trends({title: own for title, own in panels.items() if own}, "Skew", y_label)
