"""The tables of tests: one for each kind of family."""

from collections.abc import Iterator

from bench.results.metrics import ACCURACY
from bench.results.published import CITATION
from bench.results.report.content import Report
from bench.results.report.details import UNDESCRIBED
from bench.results.report.document import Block, Facts, Heading, Paragraph, Table
from bench.results.report.tables import Tidy, by_split, tidy
from bench.results.report.wording import in_order, interval, mean_and_std, name, place, seeds_needed, signed
from bench.results.sources import TaskSplit
from bench.results.statistics import ALPHA, POWER, TOO_FEW_SEEDS

HEADERS = ["Difference", "95% interval", "Test", "p", "Holm p", "Detectable", "With Holm", "Result"]
OVER_SEEDS = [
    "Two-sided t-tests over seeds, paired where the two share trained weights. Intervals are not adjusted.",
    f"Detectable is the smallest true difference that is found with {POWER:.0%} power, alone and at Holm's first step.",
]

IGNORES_SEEDS = (
    "Each interval is over the examples, which it takes as independent. It ignores seed noise, so it describes this "
    "checkpoint and not the way it was trained."
)


def against_placebos(report: Report) -> Iterator[Block]:
    rows = [
        [
            *place(report, row),
            *(signed(row[gain], 2) for gain in ("gain", "placebo_gain", "net_gain")),
            interval(row["net_gain_interval"], 2),
            *map(_p_value, (row["p"], row["p_holm"])),
            row["verdict"],
            seeds_needed(row["seeds_needed"]),
        ]
        for row in in_order(report, tidy(report, "placebos"))
    ]
    if rows:
        yield Heading("Every verdict")
        yield Paragraph(
            [
                "The net gain has a t-test over its seeds, and its interval is not adjusted. p is the larger of the "
                "gain's and the net gain's, and Holm corrects it within each split.",
                f"Seeds needed is the number at which the observed effect would be found {POWER:.0%} of the time.",
            ]
        )
        gains = ["Gain", "Placebo gain", "Net gain", "95% interval"]
        yield Table(["Split", "Method", *gains, "p", "Holm p", "Verdict", "Seeds needed"], rows)


def against_baseline(report: Report) -> Iterator[Block]:
    return _section(report, f"Against {report.baseline}", "tests")


def against_parents(report: Report) -> Iterator[Block]:
    return _section(report, "Post-hoc rules against their parent", "parents")


def all_pairs(report: Report) -> Iterator[Block]:
    return _section(report, "All pairs", "pairs")


def crossed(report: Report) -> Iterator[Block]:
    columns = [column for column in _tested(report, "tests") if column in report.ood_columns]
    if not (columns and report.results.records):
        return
    causes = {
        column: UNDESCRIBED if report.metric_of(column) == ACCURACY else "this test is for accuracy only"
        for column in columns
    }
    found = {column: report.crossed_tests.get(column, ({}, f"skipped, as {causes[column]}")) for column in columns}
    yield Heading(f"Against {report.baseline}, on new examples as well")
    yield Paragraph(["The crossed t-test also counts the choice of examples, in clusters that are not independent."])
    facts = []
    for column, (family, note) in found.items():
        lacking = [method for method, base in report.tests[column] if family and (method, base) not in family]
        facts.append((report.title(column), note + (f"; no predictions for {', '.join(lacking)}." if lacking else ".")))
    yield Facts(facts)
    yield from _tables(report, "crossed")


def published(report: Report) -> Iterator[Block]:
    yield Heading("Beside the published results")
    yield Paragraph(
        [
            f"Published accuracies are from {CITATION}: BERT-base on the official data, over 5 seeds.",
            "A gap is tested only where backbone, data, recipe and settings match, and from the rounded figures.",
            *([] if report.published else ["That table has none of these methods and splits."]),
        ]
    )
    for column, gaps in by_split(in_order(report, tidy(report, "published"))).items():
        sizes = [gap["family_size"] for gap in gaps if not gap["differs_in"]]
        headers = HEADERS if sizes else HEADERS[-1:]
        rows = []
        for gap in gaps:
            untested = [*[""] * (len(headers) - 1), f"not tested; differs in {', '.join(gap['differs_in'])}"]
            means = mean_and_std(gap), mean_and_std(gap, "published_")
            rows.append([gap["method"], *means, *(untested if gap["differs_in"] else _cells(gap))])
        yield Heading(report.title(column) + (f": Holm family of {sizes[0]}" if sizes else ""), 3)
        yield Table(["Method", "Ours", "Published", *headers], rows)


def intervals(report: Report) -> Iterator[Block]:
    rows = [
        [
            *place(report, row),
            f"{row['accuracy']:.1f}",
            "{:.1f} to {:.1f}".format(*row["interval"]),
            row["against"] or "",
            signed(row["diff"]),
            interval(row["diff_interval"]),
        ]
        for row in tidy(report, "intervals")
    ]
    if rows:
        yield Heading("Single checkpoints")
        yield Paragraph(
            [IGNORES_SEEDS, "A difference is paired by example, and is not adjusted for other comparisons."]
        )
        yield Table(["Split", "Model", "Accuracy", "95% interval", "Against", "Difference", "Its 95% interval"], rows)


def _tested(report: Report, table: str) -> dict[TaskSplit, list[Tidy]]:
    families = by_split(in_order(report, tidy(report, table)))
    return {column: rows for column, rows in families.items() if any(row["note"] != TOO_FEW_SEEDS for row in rows)}


def _section(report: Report, heading: str, table: str) -> Iterator[Block]:
    if _tested(report, table):
        yield from (Heading(heading), Paragraph(OVER_SEEDS), *_tables(report, table))


def _tables(report: Report, table: str) -> Iterator[Block]:
    families, against = _tested(report, table), ["Against"] if table in ("parents", "pairs") else []
    rows = [
        [*place(report, row), *(name(report, row["baseline"]) for _ in against), *_cells(row, _doubt(report, column))]
        for column, family in families.items()
        for row in family
    ]
    if rows:
        sizes = [
            f"{report.title(column)}: Holm family of {row['family_size']}." for column, (row, *_) in families.items()
        ]
        yield from (Table(["Split", "Method", *against, *HEADERS], rows), Paragraph(sizes))


def _p_value(p: float | None) -> str:
    return "" if p is None else f"{p:.3g}"


def _doubt(report: Report, column: TaskSplit) -> str:
    if column in report.largely_in_train:
        return ", but the split is largely in train"
    return ", but the split has no signal" if report.lacks_signal(column) else ""


def _cells(row: Tidy, doubt: str = "") -> list[str]:
    significant = row["p_holm"] is not None and row["p_holm"] < ALPHA
    result = ("higher" if row["diff"] > 0 else "lower") if significant else "not resolved"
    if row["note"]:
        result = row["note"] if row["p"] is None else f"{result}; {row['note']}"
    p_values = map(_p_value, (row["p"], row["p_holm"]))
    limits = ["" if row[key] is None else f"{row[key]:.2f}" for key in ("detectable", "detectable_holm")]
    cells = [signed(row["diff"], 2), interval(row["interval"], 2), row["test"], *p_values, *limits]
    return [*cells, result + doubt if significant else result]
