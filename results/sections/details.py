"""What lies behind a cell: the other measures, leaked examples, classes and slices, and each seed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from bench.results.breakdowns import Slice
from bench.results.examples import SLICE
from bench.results.metrics import MEASURES, METRICS, WORST_GROUP
from bench.results.render.document import Block, Heading, Paragraph, Table
from bench.results.report import Report
from bench.results.sections.significance import UNDESCRIBED
from bench.results.sections.wording import metric_name, name, spread
from bench.results.sources import Column, Seeds
from bench.results.statistics import Sample

COLUMNS_PER_TABLE = 10
MOST_SLICES = 100


def measures(report: Report) -> Iterator[Block]:
    if all(len(score.measures) == 1 for score in report.results.scores):
        return
    worst = METRICS[WORST_GROUP].measure
    shown = [own for own in MEASURES if own != worst or any(own in score.measures for score in report.results.scores)]
    rows = [
        [report.title(column), name(report, method), *(_measured(by_method[method], measure) for measure in shown)]
        for column, by_method in report.scores.items()
        for method in report.methods
        if method in by_method
    ]
    headers = [MEASURES[measure] for measure in shown]
    yield Heading("Every measure")
    yield Table(["Split", "Method", *(header[0].upper() + header[1:] for header in headers)], rows)
    if not all(cell for row in rows for cell in row):
        yield Paragraph(
            [
                "AUROC needs class scores and two gold labels. "
                + "Worst-group accuracy needs an attribute. " * (worst in shown)
                + "A record from an earlier release gets its measures "
                "from its records/*.parquet file; without that file, delete the record and repeat `bench run`."
            ]
        )


def leakage(report: Report) -> Iterator[Block]:
    if not report.results.records:
        return
    yield Heading("Leakage")
    yield Paragraph(
        [
            "An example has leaked if its texts, in either order and apart from case, spacing and punctuation, are "
            "those of a row that was trained on, or of a dev row that chose the epochs and settings.",
            *_unknown(report, report.leakage),
        ]
    )
    counts = [
        [
            report.title(column),
            *("" if count is None else f"{count:,}" for count in (own.n, own.in_train, own.in_dev, own.n_clean)),
        ]
        for column, own in report.leakage.items()
    ]
    if counts:
        yield Table(["Split", "Rows", "In train", "In dev", "In neither"], counts)
    if leaky := {report.title(column): own.clean for column, own in report.leakage.items() if 0 < own.n_clean < own.n}:
        yield Heading("Accuracy without the leaked rows", 3)
        yield from tables_by_method(report, leaky)


def slices(report: Report) -> Iterator[Block]:
    if not report.results.records:
        return
    yield Heading("Classes and slices")
    yield Paragraph(
        [
            "Accuracy in percent. The worst class is found for each seed. Sizes are in brackets.",
            *_unknown(report, report.slices),
        ]
    )
    for column, found in report.slices.items():
        tables: dict[str, list[Slice]] = defaultdict(list)
        for each in found:
            tables[each.by.removeprefix(SLICE) + " and label" if each.by.startswith(SLICE) else "class"].append(each)
        for by, members in tables.items():
            yield Heading(f"{report.title(column)}, by {by}", 3)
            if len(members) > MOST_SLICES:
                yield Paragraph([f"There are {len(members):,} such slices; the JSON and CSV formats list them."])
            else:
                yield from tables_by_method(report, {_slice_title(each): each.accuracy for each in members})
    rows = [
        [
            report.title(column),
            _slice_title(each),
            name(report, method),
            _by_seed(report.scores[column][method], scores),
        ]
        for column, found in report.slices.items()
        for each in (found if len(found) <= MOST_SLICES else [])
        for method in report.methods
        if len(scores := each.by_seed.get(method, [])) > 1
    ]
    if rows:
        yield from (Heading("Every seed on the slices", 3), Table(["Split", "Slice", "Method", "Seed: accuracy"], rows))


def seeds(report: Report) -> Iterator[Block]:
    numbers = sorted({score.seed for score in report.results.scores})
    rows = [
        [
            report.title(column),
            name(report, method),
            *(f"{own[seed].value:.1f}" if seed in own else "" for seed in numbers),
        ]
        for column, by_method in report.scores.items()
        for method in report.methods
        if (own := by_method.get(method))
    ]
    yield from (Heading("Every seed"), Paragraph([f"{metric_name(report, capital=True)} in percent."]))
    yield Table(["Split", "Method", *(f"Seed {seed}" for seed in numbers)], rows)


def _measured(seeds: Seeds, measure: str) -> str:
    known = [score.measures[measure] for score in seeds.values() if measure in score.measures]
    return spread(Sample.of(known)) if len(known) == len(seeds) else ""


def _by_seed(seeds: Seeds, scores: list[float]) -> str:
    return "; ".join(f"{seed}: {score:.1f}" for seed, score in zip(seeds, scores, strict=True))


def _slice_title(each: Slice) -> str:
    parts = [part or "(empty)" for part in (each.value, each.label) if part is not None]
    return f"{', '.join(parts)} ({each.n:,})" if parts else "Worst class"


def _unknown(report: Report, known: Mapping[Column, object]) -> list[str]:
    columns = [report.title(column) for column in report.columns if report.scores[column] and column not in known]
    return [f"Not known for {', '.join(columns)}: {UNDESCRIBED}."] if columns else []


def tables_by_method(report: Report, columns: Mapping[str, Mapping[str, Sample]]) -> Iterator[Table]:
    methods, headers = [m for m in report.methods if any(m in own for own in columns.values())], list(columns)
    for start in range(0, len(headers), COLUMNS_PER_TABLE):
        shown = headers[start : start + COLUMNS_PER_TABLE]
        rows = [
            [name(report, method), *(spread(columns[header].get(method)) for header in shown)] for method in methods
        ]
        yield Table(["Method", *shown], rows)
