"""The report as Markdown that also reads well in a terminal."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tabulate import tabulate

from bench.results.flags import ONE_LABEL_SHARE
from bench.results.provenance import provenance
from bench.results.records import ID_SPLIT
from bench.results.report import Column, Report, Test
from bench.results.statistics import ALPHA, TOO_FEW_SEEDS

# An underscore inside a word is plain text in Markdown, so `mos_argmin` needs no escape.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")

Flagged = dict[tuple[str, str], dict[str, list[str]]]
"""The seeds that have each flag, by method and task."""


def escape(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def render_markdown(report: Report) -> str:
    seeds = max(cell.n_seeds for cells in report.summary.values() for cell in cells.values())
    flagged = _flagged(report)
    rows = [
        [_name(report, method), *(_cell(report, column, method, seeds, flagged) for column in report.columns)]
        for method in report.methods
    ]
    blocks = [
        "# Leaderboard",
        "\n".join(f"- **{escape(heading)}:** {escape(text)}" for heading, text in provenance(report.results)),
        _table(["Method", *map(_title, report.columns)], rows),
        _legend(report, seeds, flagged),
        *_flags(report, flagged),
        *_unfinished(report),
        *_tests(report),
    ]
    return "\n\n".join(blocks) + "\n"


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    escaped = [list(map(escape, row)) for row in rows]
    return tabulate(escaped, list(map(escape, headers)), tablefmt="pipe", disable_numparse=True)


def _title(column: Column) -> str:
    task, split = column
    return f"{task} {split}" + (" (ID)" if split == ID_SPLIT else "")


def _name(report: Report, method: str) -> str:
    return f"{method} (known shortcut)" if method in report.known_shortcut else method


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
    text = f"{summary.mean:.1f}" if summary.std is None else f"{summary.mean:.1f} ± {summary.std:.1f}"
    test = report.tests[column].get(method)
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


def _legend(report: Report, seeds: int, flagged: Flagged) -> str:
    spread = (
        f"mean ± sample standard deviation over n={seeds} seeds" if seeds > 1 else "n=1 seed, so there are no tests"
    )
    sentences = [
        f"Accuracy in percent; {spread}.",
        "ID dev is the selection set; every other split is out of distribution (OOD).",
        "Methods are ordered by mean OOD accuracy, after the baseline.",
    ]
    if report.known_shortcut:
        sentences.append("Those marked known shortcut were designed around it, and are ranked apart at the end.")
    if report.baseline is None:
        sentences.append("There is no erm row to test against; name a baseline with `--baseline`.")
    elif seeds > 1:
        sentences.append(f"▲ and ▼: above or below {escape(report.baseline)} at Holm-adjusted p < {ALPHA}.")
    if any(cell.one_label for cells in report.summary.values() for cell in cells.values()):
        sentences.append(f"†: a seed gave one label to at least {ONE_LABEL_SHARE:.0%} of the split.")
    if flagged:
        sentences.append("‡: a seed did not work as the method intends; it is counted, and listed under Flags.")
    return "\n".join(sentences)


def _flags(report: Report, flagged: Flagged) -> list[str]:
    rows = [
        [_name(report, method), task, ", ".join(seeds), flag]
        for (method, task), flags in sorted(flagged.items())
        for flag, seeds in sorted(flags.items())
    ]
    return ["## Flags", _table(["Method", "Task", "Seeds", "Flag"], rows)] if rows else []


def _unfinished(report: Report) -> list[str]:
    seeds: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for cell in sorted(report.results.unfinished, key=lambda cell: cell.place):
        seeds[cell.method, cell.task, cell.problem or ""].append(str(cell.seed))
    rows = [[method, task, ", ".join(numbers), problem] for (method, task, problem), numbers in seeds.items()]
    return ["## Runs without a result", _table(["Method", "Task", "Seeds", "Reason"], rows)] if rows else []


def _tests(report: Report) -> list[str]:
    blocks = []
    for column, family in report.tests.items():
        if all(test.comparison.note == TOO_FEW_SEEDS for test in family.values()):
            continue
        size = sum(test.p_holm is not None for test in family.values())
        rows = [[_name(report, name), *_test_cells(family[name])] for name in report.methods if name in family]
        blocks += [
            f"### {escape(_title(column))}: Holm family of {size}",
            _table(["Method", "Difference", "95% interval", "Test", "p", "Holm p", "Verdict"], rows),
        ]
    if not blocks:
        return []
    introduction = (
        "Two-sided t-tests over seeds, paired where the two share trained weights. Intervals are not adjusted."
    )
    return [f"## Against {escape(report.baseline or '')}", introduction, *blocks]


def _test_cells(test: Test) -> list[str]:
    comparison = test.comparison
    verdict = ("higher" if comparison.diff > 0 else "lower") if test.significant else "not resolved"
    if comparison.note:
        verdict = comparison.note if comparison.p is None else f"{verdict}; {comparison.note}"
    interval = "{:+.2f} to {:+.2f}".format(*comparison.interval) if comparison.interval else ""
    p_values = ["" if p is None else f"{p:.3g}" for p in (comparison.p, test.p_holm)]
    return [f"{comparison.diff:+.2f}", interval, comparison.test, *p_values, verdict]
