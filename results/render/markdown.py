"""Markdown, with tables that are aligned in its source too."""

import re
from pathlib import PurePath
from urllib.parse import quote

from tabulate import tabulate

from bench.results.render.document import Document, Facts, Heading, Link, Paragraph, Table, Text, plain

# An underscore inside a word is plain text in Markdown, so `mos_argmin` needs no escape.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", plain(text))


def render_markdown(document: Document, plots: PurePath | None = None) -> str:
    return "\n\n".join(map(render_block, document.linked(plots, "png"))) + "\n"


def render_block(block: Text | Link) -> str:
    match block:
        case Link(caption, path):
            return f"![{escape(caption)}]({quote(path.as_posix())})"
        case Heading(text, level):
            return f"{'#' * level} {escape(text)}"
        case Paragraph(sentences):
            return "\n".join(map(escape, sentences))
        case Facts(items):
            return "\n".join(f"- **{escape(label)}:** {escape(text)}" for label, text in items)
        case Table():
            return _table(block)


def _table(table: Table) -> str:
    headers = list(map(escape, table.headers))
    groups = [("", table.rows), *((f"*{escape(caption)}*\n\n", rows) for caption, rows in table.apart.items())]
    return "\n\n".join(
        caption + tabulate([list(map(escape, row)) for row in rows], headers, tablefmt="pipe", disable_numparse=True)
        for caption, rows in groups
        if rows
    )
