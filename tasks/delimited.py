"""CSV and TSV, as spreadsheets save them and as corpora do."""

import csv
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from bench.core.errors import TaskError
from bench.tasks import limits
from bench.tasks.columns import Wanted, absent_columns, fold_column, missing_column

SEPARATORS = "\t,;|"
HEADER_SEARCH_LINES = 50
R_ROW_NAMES = re.compile(r'".*"\n"\d+"')
"""R's write.table starts each row with its quoted number, and gives that column no header."""
TOTAL_WORDS = ("total", "totals", "grandtotal", "sum")


def parse_delimited(path: Path, text: str, required: Wanted, *, every_row: bool = False) -> pd.DataFrame:
    if not text.strip():
        return pd.DataFrame()
    limits.check_line_lengths(path, text)
    header_line, separator = _find_header(path, text, required)
    body = _with_doubled_quotes(text.split("\n", header_line - 1)[-1], separator)
    body = body.rstrip("\n") + "\n"  # blank lines at the end are no rows
    quoted = uses_quoting(path, body, separator, header_line)

    def parse(body: str, rows: int | None = None) -> tuple[pd.DataFrame, int]:
        """The rows, header included, by the line on which each starts; and the line of the next row."""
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
        lines = [header_line, *(header_line + heights.cumsum())]
        return frame.set_axis(lines[:-1]), lines[-1]

    try:
        return rows_under_header(parse(body)[0], every_row=every_row)
    except pd.errors.ParserError as error:
        ragged = re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error))
        if ragged is None:
            raise TaskError(f"{path}: {str(error).strip()}. Correct the file.") from error
        expected, row, seen = map(int, ragged.groups())
        line = parse(body, row - 1)[1]
        if row == 2 and seen == expected + 1 and R_ROW_NAMES.match(body):
            with suppress(pd.errors.ParserError):
                return rows_under_header(parse(separator + body)[0])
        remedy = _remedy_for_long_row(body.split("\n")[line - header_line], separator, seen - expected)
        raise TaskError(f"{path}, line {line}: {seen} fields, but the header has {expected}. {remedy}.") from error


def rows_under_header(cells: pd.DataFrame, *, every_row: bool = False) -> pd.DataFrame:
    """The first row names the columns. Empty rows, repeats of the header and a last row of totals are dropped.

    In a table of one column each of those could be a text, so `every_row` keeps them.
    """
    if every_row and cells.shape[1] == 1:
        return cells.iloc[1:].set_axis(pd.Index(cells.iloc[0]), axis="columns")
    stripped = cells.apply(lambda column: column.str.strip().str.removeprefix("\ufeff").str.casefold())
    holds_data = stripped.ne("").any(axis=1) & stripped.ne(stripped.iloc[0]).any(axis=1)
    rows: pd.DataFrame = cells[holds_data.to_numpy(bool)].set_axis(pd.Index(cells.iloc[0]), axis="columns")
    return rows.iloc[:-1] if _ends_in_totals(rows) else rows


def _remedy_for_long_row(line: str, separator: str, extra: int) -> str:
    name = {"\t": "tab", ",": "comma", ";": "semicolon"}.get(separator, repr(separator))
    if line.rstrip(" ").endswith(separator * extra):
        return f"The row ends in a trailing {name}. Remove it from the rows, or add one to the header"
    return f'Put double quotes around any text that holds a {name} or a double quote, and write each quote in it as ""'


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """The word alone is not enough, as it may be an example's text: the row's other cells must be the sums."""
    if len(frame) < 2 or fold_column(frame.iat[-1, 0]).removesuffix(":") not in TOTAL_WORDS:
        return False
    filled = frame.iloc[:, 1:].loc[:, frame.iloc[-1, 1:].str.strip().ne("").to_numpy()]
    if filled.empty:
        return False
    numbers = filled.replace(",", ".", regex=True).apply(pd.to_numeric, errors="coerce")
    return bool(np.allclose(numbers.iloc[:-1].sum(), numbers.iloc[-1]))


def parse_by_position(path: Path, text: str, positions: Mapping[str, int]) -> pd.DataFrame:
    """The first line is a header unless its label is a number."""
    limits.check_line_lengths(path, text)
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
            if not (absent := absent_columns(cells, required)):
                return number, separator
            if line.strip():
                candidates.append((len(absent), number, -len(cells), absent[0], cells))
    if not candidates:
        raise TaskError(f"{path}: no header in the first {HEADER_SEARCH_LINES} lines. Put the column names at the top.")
    _, number, _, name, cells = min(candidates)
    raise missing_column(f"{path}, line {number}", name, cells)


def _field(separator: str, content: str) -> str:
    """A pattern for a whole field in double quotes."""
    return rf'(?:^|(?<=[{separator}])) *"(?:{content})*+"(?= *(?:[{separator}]|$))'


def _has_no_other_quotes(body: str, field: str) -> bool:
    return '"' not in re.sub(field, "", body, flags=re.MULTILINE)


def _with_doubled_quotes(body: str, separator: str) -> str:
    """R's write.table quotes every text, the header's too, and puts a backslash before a quote inside one."""
    if not (body.startswith('"') and '\\"' in body) or _has_no_other_quotes(body, _field(separator, '[^"]|""')):
        return body
    return body.replace('\\"', '""') if _has_no_other_quotes(body, _field(separator, r'\\"|[^"]')) else body


def uses_quoting(path: Path, body: str, separator: str, header_line: int) -> bool:
    """Corpora write TSV with bare quotes and spreadsheets quote it like CSV. Confusing the two swallows rows."""
    if separator == "\t":
        if _has_no_other_quotes(body, _field(separator, '[^"\t]|""')):
            return True
        # A tab between quotes is text only if the file cannot be one with bare quotes.
        may_be_bare = len({line.count("\t") for line in body.split("\n") if line.strip()}) == 1 and body[0] != '"'
        return not may_be_bare and _has_no_other_quotes(body, _field(separator, '[^"]|""'))
    whole, opening = _field(separator, '[^"]|""'), rf'(?:^|(?<=[{separator}])) *"'
    for cell in re.finditer(f"({whole})|{opening}", body, flags=re.MULTILINE):
        if cell[1] is None:
            line = header_line + body.count("\n", 0, cell.start())
            raise TaskError(
                f"{path}, line {line}: a field opens with a double quote but does not end with one. "
                'Quote the whole field, and write each quote inside it as "".'
            )
    return True
