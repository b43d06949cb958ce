"""What a report says, section by section, as blocks that every format can write."""

from collections.abc import Callable, Collection, Iterable

from bench.results.render.document import Block, Document
from bench.results.report import Report
from bench.results.sections import details, figures, leaderboard, significance

SECTIONS: dict[str, Callable[[Report], Iterable[Block]]] = {
    "leaderboard": leaderboard.leaderboard,
    "plots": figures.plots,
    "flags": leaderboard.problems,
    "published": significance.published,
    "tests": significance.against_baseline,
    "parents": significance.against_parents,
    "pairs": significance.all_pairs,
    "crossed": significance.crossed,
    "leakage": details.leakage,
    "slices": details.slices,
    "seeds": details.seeds,
}
ON_REQUEST = ("published", "pairs")
USUAL = [name for name in SECTIONS if name not in ON_REQUEST]


def document(report: Report, sections: Collection[str] = USUAL) -> Document:
    """Whichever sections are chosen, the protocol stands above them."""
    blocks = [block for name, section in SECTIONS.items() if name in sections for block in section(report)]
    return Document("Leaderboard", [leaderboard.protocol(report), *blocks])
