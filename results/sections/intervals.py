"""For single models from outside, which have no seeds to test over: intervals over the examples."""

from collections.abc import Iterator

from bench.results.render.document import Block, Heading, Paragraph, Table
from bench.results.report import Report
from bench.results.sections.wording import interval, name, signed

IGNORES_SEEDS = (
    "Each interval is over the examples, which it takes as independent. It ignores seed noise, so it describes this "
    "checkpoint and not the way it was trained."
)


def intervals(report: Report) -> Iterator[Block]:
    rows = [
        [
            report.title(column),
            name(report, method),
            f"{own.accuracy:.1f}",
            f"{own.interval[0]:.1f} to {own.interval[1]:.1f}",
            own.against or "",
            signed(own.diff),
            interval(own.diff_interval),
        ]
        for column, found in report.checkpoints.items()
        for method, own in found.items()
    ]
    if rows:
        yield Heading("Single checkpoints")
        yield Paragraph(
            [IGNORES_SEEDS, "A difference is paired by example, and is not adjusted for other comparisons."]
        )
        yield Table(["Split", "Model", "Accuracy", "95% interval", "Against", "Difference", "Its 95% interval"], rows)
