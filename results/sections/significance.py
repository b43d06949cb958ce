"""The tables of tests: one for each kind of family."""

from collections.abc import Iterator, Mapping

from bench.results.comparisons import Family, Test
from bench.results.metrics import ACCURACY
from bench.results.published import CITATION
from bench.results.render.document import Block, Facts, Heading, Paragraph, Table
from bench.results.report import Report
from bench.results.sections.wording import interval, name, seeds_needed, signed, spread
from bench.results.sources import Column
from bench.results.statistics import POWER, TOO_FEW_SEEDS

HEADERS = ["Difference", "95% interval", "Test", "p", "Holm p", "Detectable", "With Holm", "Result"]
OVER_SEEDS = [
    "Two-sided t-tests over seeds, paired where the two share trained weights. Intervals are not adjusted.",
    f"Detectable is the smallest true difference that is found with {POWER:.0%} power, alone and at Holm's first step.",
]
UNDESCRIBED = "its predictions or its table of examples are missing; repeating the run writes them if it has its stages"


def against_placebos(report: Report) -> Iterator[Block]:
    rows = [
        [
            report.title(column),
            name(report, method),
            *(signed(gain, 2) for gain in (own.gain, own.placebo_gain, own.net_gain)),
            interval(own.net_gain_interval, 2),
            *map(_p_value, (own.p, own.p_holm)),
            own.verdict,
            seeds_needed(own),
        ]
        for column, found in report.verdicts.items()
        for method in report.methods
        if (own := found.get(method))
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
    return _section(report, f"Against {report.baseline}", OVER_SEEDS, report.tests)


def against_parents(report: Report) -> Iterator[Block]:
    return _section(report, "Post-hoc rules against their parent", OVER_SEEDS, report.parent_tests, name_both=True)


def all_pairs(report: Report) -> Iterator[Block]:
    return _section(report, "All pairs", OVER_SEEDS, report.pair_tests, name_both=True)


def crossed(report: Report) -> Iterator[Block]:
    columns = [column for column, family in report.tests.items() if column in report.ood_columns and _has_tests(family)]
    if not (columns and report.results.records):
        return
    causes = {
        own: UNDESCRIBED if report.metric_of(own) == ACCURACY else "this test is for accuracy only" for own in columns
    }
    found = {column: report.crossed_tests.get(column, ({}, f"skipped, as {causes[column]}")) for column in columns}
    yield Heading(f"Against {report.baseline}, on new examples as well")
    yield Paragraph(["The crossed t-test also counts the choice of examples, in clusters that are not independent."])
    facts = []
    for column, (family, note) in found.items():
        lacking = [method for method, base in report.tests[column] if family and (method, base) not in family]
        facts.append((report.title(column), note + (f"; no predictions for {', '.join(lacking)}." if lacking else ".")))
    yield Facts(facts)
    yield from _tables(report, {column: family for column, (family, _) in found.items()}, name_both=False)


def published(report: Report) -> Iterator[Block]:
    yield Heading("Beside the published results")
    yield Paragraph(
        [
            f"Published accuracies are from {CITATION}: BERT-base on the official data, over 5 seeds.",
            "A gap is tested only where backbone, data, recipe and settings match, and from the rounded figures.",
            *([] if report.published else ["That table has none of these methods and splits."]),
        ]
    )
    for column, gaps in report.published.items():
        tested = [gap.test for gap in gaps.values() if gap.test]
        rows = []
        for method, gap in ((method, gaps[method]) for method in report.methods if method in gaps):
            untested = [""] * (len(HEADERS) - 1) * bool(tested) + [
                f"not tested; differs in {', '.join(gap.differs_in)}"
            ]
            rows.append(
                [method, spread(gap.ours), spread(gap.published), *(_cells(gap.test) if gap.test else untested)]
            )
        yield Heading(report.title(column) + (f": Holm family of {tested[0].family_size}" if tested else ""), 3)
        yield Table(["Method", "Ours", "Published", *(HEADERS if tested else HEADERS[-1:])], rows)


def _has_tests(family: Family) -> bool:
    return any(test.comparison.note != TOO_FEW_SEEDS for test in family.values())


def _section(
    report: Report, heading: str, sentences: list[str], families: Mapping[Column, Family], *, name_both: bool = False
) -> Iterator[Block]:
    if any(map(_has_tests, families.values())):
        yield from (Heading(heading), Paragraph(sentences))
        yield from _tables(report, families, name_both=name_both)


def _tables(report: Report, families: Mapping[Column, Family], *, name_both: bool) -> Iterator[Block]:
    names = ["Method", "Against"] if name_both else ["Method"]
    tested = {column: family for column, family in families.items() if _has_tests(family)}
    places = {method: place for place, method in enumerate(report.methods)}
    rows = [
        [
            report.title(column),
            *(name(report, each) for each in pair[: len(names)]),
            *_cells(family[pair], _doubt(report, column)),
        ]
        for column, family in tested.items()
        for pair in sorted(family, key=lambda pair: (places[pair[1]], places[pair[0]]))
    ]
    if rows:
        sizes = (
            f"{report.title(column)}: Holm family of {next(iter(own.values())).family_size}."
            for column, own in tested.items()
        )
        yield from (Table(["Split", *names, *HEADERS], rows), Paragraph(list(sizes)))


def _p_value(p: float | None) -> str:
    return "" if p is None else f"{p:.3g}"


def _doubt(report: Report, column: Column) -> str:
    if column in report.largely_in_train:
        return ", but the split is largely in train"
    return ", but the split has no signal" if report.lacks_signal(column) else ""


def _cells(test: Test, doubt: str = "") -> list[str]:
    comparison = test.comparison
    verdict = ("higher" if comparison.diff > 0 else "lower") if test.significant else "not resolved"
    if comparison.note:
        verdict = comparison.note if comparison.p is None else f"{verdict}; {comparison.note}"
    if test.significant:
        verdict += doubt
    p_values = map(_p_value, (comparison.p, test.p_holm))
    limits = ["" if limit is None else f"{limit:.2f}" for limit in (comparison.detectable(), test.detectable_holm)]
    return [signed(comparison.diff, 2), interval(comparison.interval, 2), comparison.test, *p_values, *limits, verdict]
