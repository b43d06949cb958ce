"""The leaderboard, the protocol above it, and the runs that went wrong."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from bench.results.flags import ONE_LABEL_SHARE
from bench.results.provenance import provenance
from bench.results.records import ID_SPLIT
from bench.results.render.document import Block, Facts, Heading, Paragraph, Row, Table
from bench.results.report import Report
from bench.results.sections.wording import RANKED_APART, interval, name, signed, spread, title
from bench.results.sources import Column
from bench.results.statistics import ALPHA

CAPTIONS = {
    "incomplete": "Not ranked: no result on some task or split",
    "flagged": "Not ranked: a seed is at chance on dev, or gives one label to a whole split",
    "known shortcut": "Ranked apart: designed around the known shortcut",
    "reads test inputs": "Ranked apart: reads the unlabelled test inputs",
    "external": "Ranked apart: predictions from outside this protocol",
}
MOST_NAMED = 6

Flagged = dict[tuple[str, str], dict[str, list[str]]]
"""The seeds that have each flag, by method and task."""


def protocol(report: Report) -> Facts:
    seeds = sorted({score.seed for score in report.results.scores})
    listed = f"{seeds[0]} to {seeds[-1]}" if len(seeds) == seeds[-1] - seeds[0] + 1 > 2 else ", ".join(map(str, seeds))
    return Facts([*provenance(report.results), ("Seeds", f"{listed}.")])


def leaderboard(report: Report) -> Iterator[Block]:
    seeds = max(cell.n_seeds for cells in report.summary.values() for cell in cells.values())
    flagged, overall = _flagged(report), _overall_columns(report)
    has_ood = any(row.ood_mean is not None for row in report.overall.values())
    groups: dict[str, list[Row]] = defaultdict(list)
    for method, row in report.overall.items():
        cells = [_cell(report, column, method, seeds, flagged) for column in report.columns]
        stays_on_top = method == report.baseline or (row.group == "incomplete" and not has_ood)
        groups["ranked" if stays_on_top else row.group].append(
            [name(report, method), *cells, *(values[method] for values in overall.values())]
        )
    headers = ["Method", *map(title, report.columns), *overall]
    yield Table(headers, groups.pop("ranked", []), {CAPTIONS[group]: rows for group, rows in groups.items()})
    yield Paragraph(_legend(report, seeds, flagged, list(overall)))
    if findings := list(_findings(report)):
        yield from (Heading("At a glance"), Facts(findings))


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


def _flagged(report: Report) -> Flagged:
    flagged: Flagged = defaultdict(lambda: defaultdict(list))
    for record in report.results.records:
        for flag in record.flags:
            flagged[record.method, record.task][flag].append(str(record.seed))
    return flagged


def _cell(report: Report, column: Column, method: str, usual_seeds: int, flagged: Flagged) -> str:
    summary = report.summary[column].get(method)
    if summary is None:
        return ""
    text, test = spread(summary), report.test(column, method)
    if test and test.significant:
        text += " ▲" if test.comparison.diff > 0 else " ▼"
    if summary.one_label:
        text += " †"
    if column[1] == ID_SPLIT and (method, column[0]) in flagged:
        text += " ‡"
    if summary.n_seeds < summary.planned_seeds:
        text += f" (n={summary.n_seeds} of {summary.planned_seeds})"
    elif summary.n_seeds != usual_seeds:
        text += f" (n={summary.n_seeds})"
    return text


def _overall_columns(report: Report) -> dict[str, dict[str, str]]:
    """Each method's cell, by header. A column that would be empty is left out."""
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for method, row in report.overall.items():
        compared, gain = method != report.baseline, signed(row.ood_gain)
        gain += f" ({interval(row.ood_gain_interval)})" if row.ood_gain_interval else ""
        columns["OOD gain"][method] = gain * compared
        columns["ID change"][method] = signed(row.id_change) * compared
        columns["Rank"][method] = str(row.rank or "")
        columns["Examples"][method] = "" if row.train_examples is None else f"{row.train_examples:,.0f}"
    return {header: cells for header, cells in columns.items() if any(cells.values())}


def _legend(report: Report, seeds: int, flagged: Flagged, headers: list[str]) -> list[str]:
    meaning = (
        f"mean ± sample standard deviation over n={seeds} seeds" if seeds > 1 else "n=1 seed, so there are no tests"
    )
    sentences = [
        f"Accuracy in percent; {meaning}.",
        "ID dev is the selection set; every other split is out of distribution (OOD).",
        "Rows follow mean OOD accuracy, averaged within and then across tasks. A rank is no test.",
    ]
    if report.baseline is None:
        sentences.append("There is no erm row to test against; name a baseline with --baseline.")
    elif seeds > 1:
        sentences.append(f"▲ and ▼: above or below {report.baseline} at Holm-adjusted p < {ALPHA}.")
    if "OOD gain" in headers:
        interval_note = ", with an unadjusted 95% interval" if seeds > 1 else ""
        sentences.append(f"OOD gain is in points over {report.baseline} on that average{interval_note}.")
    if "Examples" in headers:
        sentences.append("Examples is the compute: those that one seed trains on, in all its stages and tasks.")
    if any(cell.one_label for cells in report.summary.values() for cell in cells.values()):
        sentences.append(f"†: a seed gave one label to at least {ONE_LABEL_SHARE:.0%} of the split.")
    if flagged:
        sentences.append("‡: a seed did not work as the method intends; it is counted, and listed under Flags.")
    return sentences


def _findings(report: Report) -> Iterator[tuple[str, str]]:
    """Only what survives Holm's correction is named as a gain, and never from a task where the method is flagged."""
    for column in (column for column in report.columns if column[1] != ID_SPLIT):
        tests = {method: test for (method, _), test in report.tests[column].items() if test.p_holm is not None}
        if not tests:
            continue
        by_verdict = defaultdict(list)
        for method, test in sorted(tests.items(), key=lambda item: -abs(item[1].comparison.diff)):
            row, on_dev = (
                report.overall[method],
                report.tests.get((column[0], ID_SPLIT), {}).get((method, report.baseline or "")),
            )
            cost = f", ID {signed(on_dev.comparison.diff)}" if on_dev else ""
            if not test.significant:
                verdict = "not resolved"
            elif test.comparison.diff < 0:
                verdict = "lower"
            elif column[0] in row.flagged_on:
                verdict = "higher, but flagged"
            else:
                verdict = f"higher, but {row.group}" if row.group in RANKED_APART else "higher"
            by_verdict[verdict].append(f"{method} ({signed(test.comparison.diff)}{cost})")
        unresolved = by_verdict.pop("not resolved", [])
        sentences = [] if "higher" in by_verdict else [f"No eligible method is shown to beat {report.baseline}."]
        sentences += [f"{verdict.capitalize()}: {_some(by_verdict[verdict])}." for verdict in sorted(by_verdict)]
        if unresolved:
            limits = [limit for test in tests.values() if not test.significant and (limit := test.detectable_holm)]
            reach = f", whose median detectable difference is {median(limits):.1f} points" if limits else ""
            reach += f" among the {len(limits)} with any spread" if 0 < len(limits) < len(unresolved) else ""
            sentences.append(f"Not resolved: {len(unresolved)} of {len(tests)}{reach}.")
        if report.summary[column][report.baseline or ""].one_label:
            sentences.append("The baseline itself gives one label here.")
        yield title(column), " ".join(sentences)


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:MOST_NAMED]) + (f" and {len(items) - MOST_NAMED} more" if len(items) > MOST_NAMED else "")
