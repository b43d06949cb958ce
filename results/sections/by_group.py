"""Each method's accuracy on every group of a split."""

from collections.abc import Iterator

from bench.results.groups import SMALL_GROUP
from bench.results.render.document import Block, Heading, Paragraph
from bench.results.report import Report
from bench.results.sections.details import MOST_SLICES, tables_by_method
from bench.results.statistics import Sample


def groups(report: Report) -> Iterator[Block]:
    if not report.groups:
        return
    yield Heading("Groups")
    yield Paragraph(
        [
            "Accuracy in percent. A group is a label with a value of the attribute, and its size is in brackets.",
            "The worst group is found for each seed, so its mean can be below that of every group.",
            f"A group of under {SMALL_GROUP} examples is too small to measure.",
        ]
    )
    for column, found in report.groups.items():
        yield Heading(f"{report.title(column)}, by label and attribute", 3)
        cells = {
            header: {
                method: Sample.of([score.measures[measure] for score in seeds.values()])
                for method, seeds in report.scores[column].items()
                if all(measure in score.measures for score in seeds.values())
            }
            for header, measure in (("All rows", "accuracy"), ("Worst group", "worst_group_accuracy"))
        }
        if len(found) > MOST_SLICES:
            yield Paragraph([f"There are {len(found):,} groups; the JSON and CSV formats list them."])
        else:
            cells |= {
                f"{own.label}, {own.attribute} ({own.n:,}{', too small' * (own.n < SMALL_GROUP)})": own.accuracy
                for own in found
            }
        yield from tables_by_method(report, cells)
