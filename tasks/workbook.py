"""Excel workbooks. The table is on the one sheet that has the wanted columns."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import compress, count, repeat
from operator import is_not
from pathlib import Path
from typing import Any

import pandas as pd

from bench.core.errors import TaskError
from bench.tasks import limits
from bench.tasks.columns import FILE_ID, Wanted, absent_columns, fold_column, missing_column
from bench.tasks.delimited import HEADER_SEARCH_LINES, rows_under_header

UNSAVED = "\0a formula with no saved value"
ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")
"""How a workbook writes a control character, such as a carriage return."""
NEVER_CALCULATED = b'fullCalcOnLoad="1"'
"""Libraries that cannot work out a formula ask Excel to do so, and some of them save 0 in the meantime."""

SheetCells = dict[tuple[int, int], Any]
"""The cells that hold something, by row and column from 1. A coloured cell far out must cost nothing."""


def parse_workbook(path: Path, content: bytes, required: Wanted, optional: Wanted, *, every_row: bool) -> pd.DataFrame:
    sheets = _read_sheets(path, content)
    tops = [(name, row) for name, cells in sheets.items() for row in cells.index[:HEADER_SEARCH_LINES]]
    absent = {(name, row): absent_columns(sheets[name].loc[row], required) for name, row in tops}
    headers = {name: row for (name, row), lacking in reversed(absent.items()) if not lacking}
    if len(headers) > 1:
        raise TaskError(
            f"{path}: the sheets {' and '.join(map(repr, sorted(headers)))} could each be the data. Keep one."
        )
    if headers:
        ((name, row),) = headers.items()
        cells = _without_formulas(f"{path}, sheet {name!r}", sheets[name].loc[row:], {**optional, **required})
        cells = cells.loc[:, cells.ne("").any()]
        if cells.shape[1] == 1:  # an empty row may then be an empty text
            cells = cells.reindex(range(row, cells.index[-1] + 1), fill_value="")
        return rows_under_header(cells, every_row=every_row)
    if not absent:
        return pd.DataFrame()
    name, row = min(absent, key=lambda top: (len(absent[top]), -sheets[top[0]].loc[top[1]].ne("").sum()))
    raise missing_column(f"{path}, sheet {name!r}, row {row}", absent[name, row][0], sheets[name].loc[row])


def _without_formulas(place: str, cells: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    """A formula with no saved value is an error in a column that is read, and an empty cell in any other."""
    read = {fold_column(spelling) for name, spellings in wanted.items() if name != FILE_ID for spelling in spellings}
    for column, header in cells.iloc[0].items():
        if fold_column(header) in read and (unsaved := cells[column] == UNSAVED).any():
            raise TaskError(
                f"{place}, row {unsaved.idxmax()}: {header!r} holds a formula with no saved value ({unsaved.sum():,} "
                "such row(s)). Open the workbook in a spreadsheet program, recalculate it and save it, or write values."
            )
    return cells.replace(UNSAVED, "")


def _read_sheets(path: Path, content: bytes) -> dict[str, pd.DataFrame]:
    """Every cell as text, by its row's number. A formula gives the value that was saved with it."""
    try:
        import openpyxl
    except ImportError as error:
        raise TaskError(
            f"{path}: reading .xlsx needs openpyxl. Run `pip install openpyxl`, or save it as CSV."
        ) from error
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        limits.check_expanded_size(path, sum(part.file_size for part in archive.filelist))
        placeholders = (None, 0) if NEVER_CALCULATED in archive.read("xl/workbook.xml") else (None,)
        with warnings.catch_warnings(action="ignore"):  # about styles and other parts that hold no data
            typed, saved = (openpyxl.load_workbook(io.BytesIO(content), True, data_only=only) for only in (False, True))
            sheets = {sheet.title: _values(sheet, saved[sheet.title], placeholders) for sheet in typed.worksheets}
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise TaskError(f"{path}: not a readable Excel workbook ({error}). Save it again as .xlsx or CSV.") from error
    return {name: _as_table(f"{path}, sheet {name!r}", cells) for name, cells in sheets.items()}


def _values(typed: Any, saved: Any, placeholders: tuple[object, ...]) -> SheetCells:
    """One sheet, as it was opened with its formulas and with their saved values."""
    cells = {place: cell for place, cell in _stored_cells(typed) if cell.value is not None}
    values = {place: cell.value for place, cell in cells.items()}
    if formulas := {place for place, cell in cells.items() if cell.data_type == "f"}:
        for place, cell in _stored_cells(saved):
            if place in formulas:
                is_unsaved = cell.data_type == "n" and cell.value in placeholders
                values[place] = UNSAVED if is_unsaved else cell.value
    return {place: value for place, value in values.items() if value is not None}


def _stored_cells(sheet: Any) -> Iterator[tuple[tuple[int, int], Any]]:
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet.reset_dimensions()  # some programs record them wrongly
    for number, row in enumerate(sheet.rows, start=1):
        for column in compress(count(1), map(is_not, row, repeat(EMPTY_CELL))):
            yield (number, column), row[column - 1]


def _as_table(place: str, cells: SheetCells) -> pd.DataFrame:
    rows, columns = sorted({row for row, _ in cells}), sorted({column for _, column in cells})
    if len(rows) * len(columns) > limits.MAX_WORKBOOK_CELLS:
        raise TaskError(
            f"{place}: its {len(rows):,} rows and {len(columns):,} columns are over the limit of "
            f"{limits.MAX_WORKBOOK_CELLS:,} cells. Save the table as CSV."
        )
    texts = [[_as_text(cells.get((row, column), "")) for column in columns] for row in rows]
    return pd.DataFrame(texts, rows, columns, dtype="string")


def _as_text(value: object) -> str:
    """Line breaks become what they are in the text of a CSV file."""
    text = ESCAPED.sub(lambda escaped: chr(int(escaped[1], 16)), str(value))
    return text.replace("\r\n", "\n").replace("\r", "\n")
