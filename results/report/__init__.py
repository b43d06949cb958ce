"""What a report says, section by section, as blocks that every format can write."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from bench.results.report import answer, details, figures, scores, significance
from bench.results.report.cautions import cautions, mined_splits
from bench.results.report.content import Report
from bench.results.report.document import Block, Document, Facts, Heading, Paragraph

TITLE = "Leaderboard"
SECTIONS: dict[str, Callable[[Report], Iterable[Block]]] = {
    "verdicts": answer.verdicts,
    "plots": figures.plots,
    "leaderboard": scores.leaderboard,
    "intervals": significance.intervals,
    "flags": scores.problems,
    "published": significance.published,
    "placebos": significance.against_placebos,
    "tests": significance.against_baseline,
    "parents": significance.against_parents,
    "pairs": significance.all_pairs,
    "crossed": significance.crossed,
    "measures": details.measures,
    "groups": details.groups,
    "leakage": details.leakage,
    "slices": details.slices,
    "seeds": details.seeds,
}
ON_REQUEST = ("published", "pairs")
USUAL = [name for name in SECTIONS if name not in ON_REQUEST]

MOST_ROWS = 10
FULL_CELL, OTHER_COLUMNS = 36, 28
"""Widths in characters."""


def document(report: Report, sections: Collection[str] = USUAL) -> Document:
    """Whichever sections are chosen, a line of protocol stands above them, and the whole protocol below."""
    opening: list[Block] = [Paragraph([answer.protocol_line(report)])]
    if not {"verdicts", "leaderboard"}.isdisjoint(sections):
        opening.append(
            Facts([*answer.answers(report).items(), *(("Caution", caution) for caution in cautions(report))])
        )
    elif mined := list(mined_splits(report)):
        opening.append(Facts([("Caution", caution) for caution in mined]))
    blocks = [block for name, section in SECTIONS.items() if name in sections for block in section(report)]
    blocks += [Heading("Protocol"), scores.protocol(report)]
    if "verdicts" in sections:
        blocks = [replace(block, folded=block.level == 2) if isinstance(block, Heading) else block for block in blocks]
    return Document(TITLE, [*opening, *blocks])


def first_screen(report: Report, width: int) -> Document:
    methods, splits = report.methods[:MOST_ROWS], sum(not report.lacks_signal(column) for column in report.ood_columns)
    brief = FULL_CELL * splits + OTHER_COLUMNS + (13 if report.has_groups else 0) + max(20, *map(len, methods)) > width
    notes = []
    if len(methods) < len(report.methods):
        notes.append(f"The table shows {len(methods)} of {len(report.methods)} methods.")
    if report.has_placebos:
        cell = "the score and verdict" if brief else "the score, verdict, gain and net gain over the placebo"
        placebo = f"{report.baseline} with the method's label preference and ID loss"
        notes.append(f"A cell gives {cell}. A placebo is {placebo}.")
    if report.checkpoints:
        notes.append("--sections intervals compares single checkpoints over the examples, ignoring seed noise.")
    if flagged := {record.method for record in report.results.records if record.flags}:
        notes.append(f"Methods with a flagged seed: {len(flagged)}.")
    if unfinished := report.results.unfinished:
        notes.append(f"Runs without a result: {len(unfinished)}; `bench status` says why.")
    notes.append("For everything else, use `bench report` with --format html or --format markdown.")
    blocks: list[Block] = [
        Paragraph([answer.protocol_line(report)]),
        Facts(
            [
                *answer.answers(report).items(),
                *(("Missing", sentence) for sentence in answer.missing(report)),
                *(("Caution", caution) for caution in cautions(report)),
            ]
        ),
        answer.verdict_table(report, methods, brief=brief),
        Paragraph(notes),
    ]
    return Document(TITLE, blocks)
