"""What a report says, section by section, as blocks that every format can write."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from bench.results.render.document import Block, Document, Facts, Heading, Paragraph
from bench.results.report import Report
from bench.results.sections import answer, by_group, details, figures, intervals, leaderboard, significance
from bench.results.sections.cautions import cautions, mined_splits

TITLE = "Leaderboard"
SECTIONS: dict[str, Callable[[Report], Iterable[Block]]] = {
    "verdicts": answer.verdicts,
    "plots": figures.plots,
    "leaderboard": leaderboard.leaderboard,
    "intervals": intervals.intervals,
    "flags": leaderboard.problems,
    "published": significance.published,
    "placebos": significance.against_placebos,
    "tests": significance.against_baseline,
    "parents": significance.against_parents,
    "pairs": significance.all_pairs,
    "crossed": significance.crossed,
    "measures": details.measures,
    "groups": by_group.groups,
    "leakage": details.leakage,
    "slices": details.slices,
    "seeds": details.seeds,
}
ON_REQUEST = ("published", "pairs")
USUAL = [name for name in SECTIONS if name not in ON_REQUEST]


def document(report: Report, sections: Collection[str] = USUAL) -> Document:
    """Whichever sections are chosen, a line of protocol stands above them, and the whole protocol below."""
    opening: list[Block] = [Paragraph([answer.protocol_line(report)])]
    if not {"verdicts", "leaderboard"}.isdisjoint(sections):
        opening.append(Facts([*answer.answers(report).items(), *(("Caution", own) for own in cautions(report))]))
    elif mined := list(mined_splits(report)):
        opening.append(Facts([("Caution", own) for own in mined]))
    blocks = [block for name, section in SECTIONS.items() if name in sections for block in section(report)]
    blocks += [Heading("Protocol"), leaderboard.protocol(report)]
    if "verdicts" in sections:
        blocks = [replace(block, folded=block.level == 2) if isinstance(block, Heading) else block for block in blocks]
    return Document(TITLE, [*opening, *blocks])
