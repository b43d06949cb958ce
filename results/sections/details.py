"""What lies behind a cell: leaked examples, classes and slices, and each seed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from bench.results.breakdowns import Slice
from bench.results.examples import SLICE
from bench.results.render.document import Block, Heading, Paragraph, Table
from bench.results.report import Report
from bench.results.sections.significance import UNDESCRIBED
from bench.results.sections.wording import name, spread, title
from bench.results.sources import Column
from bench.results.statistics import Sample

COLUMNS_PER_TABLE = 10
MOST_SLICES = 100


def leakage(report: Report) -> Iterator[Block]:
    if not report.results.records:
        return
    yield Heading("Leakage")
    yield Paragraph(
        [
            "An example has leaked if its texts, apart from case, spacing and punctuation, are those of a row that was "
            "trained on, or of a dev row that chose the epochs and settings.",
            *_unknown(report, report.leakage),
        ]
    )
    counts = [
        [
            title(column),
            *("" if count is None else f"{count:,}" for count in (own.n, own.in_train, own.in_dev, own.n_clean)),
        ]
        for column, own in report.leakage.items()
    ]
    if counts:
        yield Table(["Split", "Rows", "In train", "In dev", "In neither"], counts)
    if leaky := {title(column): own.clean for column, own in report.leakage.items() if 0 < own.n_clean < own.n}:
        yield Heading("Accuracy without the leaked rows", 3)
        yield from _by_method(report, leaky)


def slices(report: Report) -> Iterator[Block]:
    if not report.results.records:
        return
    yield Heading("Classes and slices")
    yield Paragraph(
        ["The worst class is found for each seed. Sizes are in brackets.", *_unknown(report, report.slices)]
    )
    for column, found in report.slices.items():
        tables: dict[str, list[Slice]] = defaultdict(list)
        for each in found:
            tables[each.by.removeprefix(SLICE) + " and label" if each.by.startswith(SLICE) else "class"].append(each)
        for by, members in tables.items():
            yield Heading(f"{title(column)}, by {by}", 3)
            if len(members) > MOST_SLICES:
                yield Paragraph([f"There are {len(members):,} such slices; the JSON and CSV formats list them."])
            else:
                yield from _by_method(report, {_slice_title(each): each.accuracy for each in members})


def seeds(report: Report) -> Iterator[Block]:
    yield Heading("Every seed")
    for column, by_method in report.scores.items():
        numbers = sorted({seed for own in by_method.values() for seed in own})
        rows = [
            [name(report, method), *(f"{own[seed].accuracy:.1f}" if seed in own else "" for seed in numbers)]
            for method in report.methods
            if (own := by_method.get(method))
        ]
        if rows:
            yield from (Heading(title(column), 3), Table(["Method", *(f"Seed {seed}" for seed in numbers)], rows))


def _slice_title(each: Slice) -> str:
    parts = [part or "(empty)" for part in (each.value, each.label) if part is not None]
    return f"{', '.join(parts)} ({each.n:,})" if parts else "Worst class"


def _unknown(report: Report, known: Mapping[Column, object]) -> list[str]:
    columns = [title(column) for column in report.columns if report.scores[column] and column not in known]
    return [f"Not known for {', '.join(columns)}: {UNDESCRIBED}."] if columns else []


def _by_method(report: Report, columns: Mapping[str, Mapping[str, Sample]]) -> Iterator[Table]:
    methods, headers = [m for m in report.methods if any(m in own for own in columns.values())], list(columns)
    for start in range(0, len(headers), COLUMNS_PER_TABLE):
        shown = headers[start : start + COLUMNS_PER_TABLE]
        rows = [
            [name(report, method), *(spread(columns[header].get(method)) for header in shown)] for method in methods
        ]
        yield Table(["Method", *shown], rows)
