"""`--format`, `--output`, `--check` and `--plots`, which `report` and `analyze` share."""

import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path, PurePath

from bench.api.outputs import check_output_file, write_file
from bench.console import emit, say
from bench.errors import UsageError
from bench.results.render.document import Document
from bench.results.render.html import render_html
from bench.results.render.images import image
from bench.results.render.latex import render_latex
from bench.results.render.markdown import render_markdown
from bench.results.render.terminal import render_terminal
from bench.results.report import Report
from bench.results.sections.screen import first_screen


def deliver(arguments: Namespace, inputs: Sequence[Path], document: Document, text: str | None = None) -> int:
    """`text` is for a format that is no document, which then supplies the plots only."""
    text = _render(document, arguments) if text is None else text
    if arguments.check:
        return _check(arguments.check, text)
    if arguments.output:
        check_output_file(arguments.output, [*inputs, *getattr(arguments, "plugin", ())])
    for name, figure in document.figures.items() if arguments.plots else ():
        for kind in ("png", "pdf"):
            write_file(arguments.plots / f"{name}.{kind}", image(figure.draw, kind), "--plots")
    if arguments.output:
        write_file(arguments.output, text.encode(), "--output")
    elif is_for_terminal(arguments):
        print(text, end="")  # its colours are ours, and its renderer has made the names harmless
    else:
        emit(text)
    return 0


def is_for_terminal(arguments: Namespace) -> bool:
    return sys.stdout.isatty() and not (arguments.format or arguments.output or arguments.check)


def summary_for_terminal(report: Report) -> str:
    return render_terminal(first_screen(report, terminal_width()), terminal_width())


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def _render(document: Document, arguments: Namespace) -> str:
    if is_for_terminal(arguments):
        return render_terminal(document, terminal_width())
    if arguments.format == "html":
        return render_html(document)
    beside = (arguments.output or arguments.check or Path("file")).parent
    plots = PurePath(os.path.relpath(arguments.plots, beside)) if arguments.plots else None
    return (render_latex if arguments.format == "latex" else render_markdown)(document, plots)


def _check(path: Path, text: str) -> int:
    """Line endings do not count, as git may have changed them."""
    if path.is_dir():
        raise UsageError(f"--check {path} is a folder. Name the file to compare.")
    lines = path.read_bytes().splitlines() if path.exists() else None
    if lines == text.encode().splitlines():
        say(f"{path} is up to date.")
        return 0
    say(f"{path} is {'missing' if lines is None else 'stale'}. To write it, repeat this with --output for --check.")
    return 1
