"""A document for a terminal: tables aligned to its width, and verdicts in colour."""

import io

import rich.table
from rich import box
from rich.console import Console, RenderableType
from rich.text import Text

from bench.results.render.document import Document, Facts, Heading, Link, Paragraph, Table, plain, verdict_in

COLOURS = {"helps": "bold green", "placebo": "yellow", "hurts": "red", "unchecked": "magenta", "unresolved": "dim"}


def render_terminal(document: Document, width: int) -> str:
    """Colour is left out where the variable NO_COLOR is set."""
    console = Console(file=io.StringIO(), width=width, force_terminal=True, highlight=False)
    _, *blocks = document.linked(None, "")  # the command that was typed is title enough
    with console.capture() as captured:
        for place, block in enumerate(block for block in blocks if not isinstance(block, Link)):
            console.line(bool(place))
            console.print(_block(block))
    return captured.get()


def _block(block: Heading | Paragraph | Facts | Table) -> RenderableType:
    match block:
        case Heading(text):
            return Text(plain(text), "bold")
        case Paragraph(sentences):
            return Text(plain(" ".join(sentences)))
        case Facts(items):
            lines = (Text.assemble((f"{plain(label)}: ", "bold"), plain(text)) for label, text in items)
            return Text("\n").join(lines)
        case Table():
            return _table(block)


def _table(table: Table) -> rich.table.Table:
    """A row that is ranked apart says so in its name, so groups need no caption. One that is not ranked has no rank."""
    shown = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for header in table.headers:
        shown.add_column(Text(plain(header)), overflow="fold")
    for rows in (table.rows, *table.apart.values()):
        for row in rows:
            shown.add_row(*(Text(plain(cell), COLOURS.get(verdict_in(cell), "")) for cell in row))
    return shown
