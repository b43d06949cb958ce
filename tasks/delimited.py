"""CSV and TSV, as spreadsheets save them and as corpora do."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from bench.tasks.columns import Wanted, fold_column, missing_column
from bench.tasks.errors import TaskError

SEPARATORS = "\t,;|"
HEADER_SEARCH_LINES = 50
TOTAL_WORDS = ("total", "totals", "grandtotal", "sum")


def parse_delimited(path: Path, text: str, required: Wanted) -> pd.DataFrame:
    if not text.strip():
        return pd.DataFrame()
    header_line, separator = _find_header(path, text, required)
    body = text.split("\n", header_line - 1)[-1]
    quoted = _uses_quoting(path, body, separator, header_line)

    def parse(rows: int | None = None) -> tuple[pd.DataFrame, list[int]]:
        """The rows, header included, and the line on which each starts, with one more for the next row."""
        frame = pd.read_csv(
            io.StringIO(body),
            sep=separator,
            header=None,
            nrows=rows,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        )
        heights = frame.apply(lambda column: column.str.count("\n")).sum(axis=1) + 1
        return frame, [header_line, *(header_line + heights.cumsum())]

    try:
        frame, lines = parse()
    except pd.errors.ParserError as error:
        ragged = re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error))
        if ragged is None:
            raise TaskError(f"{path}: {str(error).strip()}. Correct the file.") from error
        expected, row, seen = map(int, ragged.groups())
        line = parse(row - 1)[1][-1]
        remedy = "Remove tabs from the text" if separator == "\t" else f"Quote any text that holds {separator!r}"
        raise TaskError(f"{path}, line {line}: {seen} fields, but the header has {expected}. {remedy}.") from error
    filled = frame.apply(lambda column: column.str.strip() != "").any(axis=1).to_numpy()
    frame.index, frame.columns = pd.Index(lines[:-1]), pd.Index(frame.iloc[0])
    frame = frame.take(np.flatnonzero(filled)[1:])
    return frame.iloc[:-1] if _ends_in_totals(frame) else frame


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """The word alone is not enough, as it may be an example's text: the row's other cells must be the sums."""
    if len(frame) < 2 or fold_column(frame.iat[-1, 0]).removesuffix(":") not in TOTAL_WORDS:
        return False
    filled = frame.iloc[:, 1:].loc[:, frame.iloc[-1, 1:].str.strip().ne("").to_numpy()]
    numbers = filled.replace(",", ".", regex=True).apply(pd.to_numeric, errors="coerce")
    return not numbers.empty and bool(np.allclose(numbers.iloc[:-1].sum(), numbers.iloc[-1]))


def parse_by_position(path: Path, text: str, positions: Mapping[str, int]) -> pd.DataFrame:
    """The first line is a header unless its label is a number."""
    rows = {number: line.split("\t") for number, line in enumerate(text.split("\n"), start=1) if line.strip()}
    if short := [number for number, cells in rows.items() if len(cells) < len(positions)]:
        raise TaskError(f"{path}, line {short[0]}: fewer than {len(positions)} tab-separated fields. Correct the line.")
    frame = pd.DataFrame(
        {name: [cells[place] for cells in rows.values()] for name, place in positions.items()}, [*rows]
    )
    return frame if frame.empty or frame["label"].iloc[0].strip().isdecimal() else frame.iloc[1:]


def _find_header(path: Path, text: str, required: Wanted) -> tuple[int, str]:
    """The first line that names every required column, and the separator under which it does."""
    candidates = []
    for number, line in enumerate(text.split("\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES], start=1):
        for separator in SEPARATORS:
            cells = [cell.strip().strip('"') for cell in line.split(separator)]
            present = set(map(fold_column, cells))
            absent = [name for name, spellings in required.items() if present.isdisjoint(map(fold_column, spellings))]
            if not absent:
                return number, separator
            if line.strip():
                candidates.append((len(absent), number, -len(cells), absent[0], cells))
    if not candidates:
        raise TaskError(f"{path}: no header in the first {HEADER_SEARCH_LINES} lines. Put the column names at the top.")
    _, number, _, name, cells = min(candidates)
    raise missing_column(f"{path}, line {number}", name, cells)


def _uses_quoting(path: Path, body: str, separator: str, header_line: int) -> bool:
    """Corpora write TSV with bare quotes and spreadsheets quote it like CSV. Confusing the two swallows rows."""
    start, end = rf"(?:^|(?<=[{separator}])) *", rf"(?= *(?:[{separator}]|$))"
    if separator == "\t":
        return '"' not in re.sub(rf'{start}"(?:[^"\t]|"")*+"{end}', "", body, flags=re.MULTILINE)
    for cell in re.finditer(rf'{start}"((?:[^"]|"")*+"{end})?', body, flags=re.MULTILINE):
        if cell[1] is None:
            line = header_line + body.count("\n", 0, cell.start())
            raise TaskError(
                f"{path}, line {line}: a field opens with a double quote but does not end with one. "
                'Quote the whole field, and write each quote inside it as "".'
            )
    return True
