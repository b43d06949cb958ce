"""Markdown that also reads well in a terminal."""

import re
from pathlib import PurePath
from urllib.parse import quote

from tabulate import tabulate

from bench.results.render.document import Block, Document, Facts, Figure, Heading, Paragraph, Table

# An underscore inside a word is plain text in Markdown, so `mos_argmin` needs no escape.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def render_markdown(document: Document, plots: PurePath | None = None) -> str:
    """Figures are linked if `plots` says where their files are, and otherwise left out."""
    files = {figure: plots / f"{name}.png" for name, figure in document.figures.items()} if plots else {}
    blocks = [
        f"![{escape(block.caption)}]({quote(files[block].as_posix())})" if isinstance(block, Figure) else _block(block)
        for block in (Heading(document.title, 1), *document.blocks)
        if plots or not isinstance(block, Figure)
    ]
    return "\n\n".join(blocks) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {escape(text)}"
        case Paragraph(sentences):
            return "\n".join(map(escape, sentences))
        case Facts(items):
            return "\n".join(f"- **{escape(label)}:** {escape(text)}" for label, text in items)
    assert isinstance(block, Table)
    headers = list(map(escape, block.headers))
    groups = [("", block.rows), *((f"*{escape(caption)}*\n\n", rows) for caption, rows in block.apart.items())]
    return "\n\n".join(
        caption + tabulate([list(map(escape, row)) for row in rows], headers, tablefmt="pipe", disable_numparse=True)
        for caption, rows in groups
        if rows
    )
