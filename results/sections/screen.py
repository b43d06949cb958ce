"""The report cut to one screen of a terminal."""

from bench.results.render.document import Block, Document, Facts, Paragraph
from bench.results.report import Report
from bench.results.sections import TITLE, answer
from bench.results.sections.cautions import cautions

MOST_ROWS = 10
FULL_CELL, OTHER_COLUMNS = 36, 28
"""Widths in characters."""


def first_screen(report: Report, width: int) -> Document:
    methods, splits = report.methods[:MOST_ROWS], sum(not report.lacks_signal(own) for own in report.ood_columns)
    brief = FULL_CELL * splits + OTHER_COLUMNS + 13 * report.has_groups + max(20, *map(len, methods)) > width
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
                *(("Caution", own) for own in cautions(report)),
            ]
        ),
        answer.verdict_table(report, methods, brief=brief),
        Paragraph(notes),
    ]
    return Document(TITLE, blocks)
