"""Mends the two files of GLUE whose rows do not all match their header. Any other such file is refused."""

from collections.abc import Callable
from pathlib import Path

from bench.tasks.delimited import uses_quoting
from bench.tasks.errors import TaskError
from bench.tasks.taskfile import Layout

MOST_BROKEN, MOST_SHOWN = 100, 30


def mended(path: Path, layout: Layout, warn: Callable[[str], None], text: str) -> str:
    """Lines keep their numbers. A file with another header is not GLUE's and is left alone."""
    header, *rows = lines = text.split("\n")
    if header.split("\t") != layout.header:
        return text
    width = len(layout.header)
    if layout.ragged == "label last":
        cells = (row.split("\t") for row in rows)
        return "\n".join([header, *("\t".join(own[: width - 1] + own[width - 1 :][-1:]) for own in cells)])
    if '"' in text and uses_quoting(path, text, "\t", 1):  # a tab or a line break may then be a part of a text
        return text
    broken = [number for number, line in enumerate(lines, 1) if line.strip() and line.count("\t") != width - 1]
    numbers = ", ".join(map(str, broken[:MOST_SHOWN])) + ", ..." * (len(broken) > MOST_SHOWN)
    about = f"{path}: {len(broken):,} line(s) do not have the header's {width} fields ({numbers})"
    if len(broken) > MOST_BROKEN:
        raise TaskError(f"{about}, which is too many to skip. Copy or download the file again.")
    if broken:
        warn(f"{about}, and are skipped.")
    return "\n".join("" if number in broken else line for number, line in enumerate(lines, 1))
