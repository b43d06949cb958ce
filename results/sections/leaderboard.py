"""The table of scores, the whole protocol, and the runs that went wrong."""

from collections import defaultdict
from collections.abc import Iterator

from bench.results.flags import ONE_LABEL_SHARE
from bench.results.provenance import provenance
from bench.results.records import ID_SPLIT
from bench.results.render.document import Block, Facts, Heading, Paragraph, Table
from bench.results.report import Report
from bench.results.sections.wording import (
    CONSTANT,
    grouped,
    interval,
    meaning_of_told_and_id_change,
    metric_name,
    name,
    order_of_rows,
    signed,
    spread,
)
from bench.results.sources import Column
from bench.results.statistics import ALPHA

Flagged = dict[tuple[str, str], dict[str, list[str]]]
"""The seeds that have each flag, by method and task."""


def protocol(report: Report) -> Facts:
    seeds = sorted({score.seed for score in report.results.scores})
    listed = f"{seeds[0]} to {seeds[-1]}" if len(seeds) == seeds[-1] - seeds[0] + 1 > 2 else ", ".join(map(str, seeds))
    return Facts([*provenance(report.results), ("Seeds", f"{listed}.")])


def leaderboard(report: Report) -> Iterator[Block]:
    cells = {header(report, column): own for column, own in score_runs(report).items()}
    table = grouped(report, report.methods, cells | _overall_cells(report), always=cells)
    yield from (Heading("Scores"), table)
    yield Paragraph(
        [
            *meaning_of_cells(report, table),
            order_of_rows(report),
            *meaning_of_told_and_id_change(report),
            *_meaning_of_columns(report, table),
        ]
    )


def header(report: Report, column: Column) -> str:
    if column in report.largely_in_train:
        return f"{report.title(column)} (largely in train)"
    return report.title(column) + " (no signal)" * report.lacks_signal(column)


def score_runs(report: Report) -> dict[Column, dict[str, str]]:
    """Mean ± std with its marks, by split and method."""
    seeds, flagged = _usual_seeds(report), _flagged(report)
    cells = {}
    for column in report.columns:
        cells[column] = {method: _cell(report, column, method, seeds, flagged) for method in report.summary[column]}
        if (constant := report.splits[column].constant(report.metric_of(column))) is not None:
            cells[column][CONSTANT] = f"{constant:.1f}"
    return cells


def meaning_of_cells(report: Report, table: Table) -> Iterator[str]:
    seeds, baseline = _usual_seeds(report), report.baseline
    over = f"mean ± sample standard deviation over n={seeds} seeds" if seeds > 1 else "n=1 seed, so there are no tests"
    yield f"{metric_name(report, capital=True)} in percent; {over}."
    others = (
        "every other split"
        if all(report.is_ood(own) or own[1] == ID_SPLIT for own in report.columns)
        else "a split not marked ID"
    )
    yield f"ID dev is the selection set; {others} is out of distribution (OOD)."
    if any(map(report.lacks_signal, report.ood_columns)):
        yield "No model tells apart the labels of a split marked no signal, so no difference is marked there."
    also = ", and on an OOD split also above its placebo, where it has one" * report.has_placebos
    marks = {
        "▲": f"above {baseline} at Holm-adjusted p < {ALPHA}{also}",
        "△": f"above {baseline}, but not shown to help",
        "▼": f"below {baseline} at Holm-adjusted p < {ALPHA}",
        "†": f"a seed gave one label to at least {ONE_LABEL_SHARE:.0%} of the split",
        "‡": "a seed did not work as the method intends; it is flagged, and still counted",
        "cut": "the share of the texts that were longer than max_length, where it is 1% or more",
    }
    used = "".join(cell for rows in (table.rows, *table.apart.values()) for row in rows for cell in row[1:])
    yield from (f"{mark}: {meaning}." for mark, meaning in marks.items() if mark in used)


def problems(report: Report) -> Iterator[Block]:
    flags = [
        [name(report, method), task, ", ".join(seeds), flag]
        for (method, task), own in sorted(_flagged(report).items())
        for flag, seeds in sorted(own.items())
    ]
    if flags:
        yield from (Heading("Flags"), Table(["Method", "Task", "Seeds", "Flag"], flags))
    unfinished: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for cell in sorted(report.results.unfinished, key=lambda cell: cell.place):
        unfinished[cell.method, cell.task, cell.problem or ""].append(str(cell.seed))
    if rows := [[method, task, ", ".join(seeds), problem] for (method, task, problem), seeds in unfinished.items()]:
        yield from (Heading("Runs without a result"), Table(["Method", "Task", "Seeds", "Reason"], rows))


def _usual_seeds(report: Report) -> int:
    return max(cell.n_seeds for cells in report.summary.values() for cell in cells.values())


def _flagged(report: Report) -> Flagged:
    flagged: Flagged = defaultdict(lambda: defaultdict(list))
    for record in report.results.records:
        for flag in record.flags:
            flagged[record.method, record.task][flag].append(str(record.seed))
    return flagged


def _cell(report: Report, column: Column, method: str, usual_seeds: int, flagged: Flagged) -> str:
    summary = report.summary[column][method]
    text = spread(summary) + _mark(report, column, method)
    if summary.one_label:
        text += " †"
    if column[1] == ID_SPLIT and (method, column[0]) in flagged:
        text += " ‡"
    if (summary.truncated or 0) >= 1:
        text += f" ({summary.truncated:.0f}% cut)"
    if summary.n_seeds < summary.planned_seeds:
        text += f" (n={summary.n_seeds} of {summary.planned_seeds})"
    elif summary.n_seeds != usual_seeds:
        text += f" (n={summary.n_seeds})"
    return text


def _mark(report: Report, column: Column, method: str) -> str:
    test, verdict = report.test(column, method), report.verdicts.get(column, {}).get(method)
    if not (test and test.significant) or report.lacks_signal(column) or column in report.largely_in_train:
        return ""
    if test.comparison.diff < 0:
        return " ▼"
    doubted = verdict and verdict.verdict != "helps" and verdict.net_gain is not None
    return " △" if doubted or (verdict and column[0] in report.overall[method].at_chance_on) else " ▲"


def _overall_cells(report: Report) -> dict[str, dict[str, str]]:
    """Each method's cell, by header."""
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for method, row in report.overall.items():
        compared = method != report.baseline
        doubt = interval(row.ood_gain_interval) or (row.ood_gain_note and f"no interval: {row.ood_gain_note}")
        columns["OOD gain"][method] = (signed(row.ood_gain) + (f" ({doubt})" if doubt else "")) * compared
        columns["ID change"][method] = signed(row.id_change) * compared
        columns["Rank"][method] = str(row.rank or "")
        columns["Examples"][method] = "" if row.train_examples is None else f"{row.train_examples:,.0f}"
    return columns


def _meaning_of_columns(report: Report, table: Table) -> Iterator[str]:
    if "OOD gain" in table.headers:
        yield f"OOD gain is in points over {report.baseline} on those splits, with an unadjusted 95% interval."
    if "Examples" in table.headers:
        yield "Examples is the compute: the training examples of one seed, in all its stages and tasks."
