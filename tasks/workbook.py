"""Excel workbooks. The table is on the one sheet that has the wanted columns."""

import io
import warnings
import zipfile
from pathlib import Path

import pandas as pd

from bench.tasks import limits
from bench.tasks.columns import Wanted, absent_columns, missing_column
from bench.tasks.delimited import HEADER_SEARCH_LINES, rows_under_header
from bench.tasks.errors import TaskError


def parse_workbook(path: Path, content: bytes, required: Wanted) -> pd.DataFrame:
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
        return rows_under_header(sheets[name].loc[row:])
    if not absent:
        return pd.DataFrame()
    name, row = min(absent, key=lambda top: (len(absent[top]), -sheets[top[0]].loc[top[1]].ne("").sum()))
    raise missing_column(f"{path}, sheet {name!r}, row {row}", absent[name, row][0], sheets[name].loc[row])


def _read_sheets(path: Path, content: bytes) -> dict[str, pd.DataFrame]:
    """Every cell as text, by its row's number. A formula gives the value that was saved with it."""
    try:
        import openpyxl
    except ImportError as error:
        raise TaskError(
            f"{path}: reading .xlsx needs openpyxl. Run `pip install openpyxl`, or save it as CSV."
        ) from error
    try:
        limits.check_expanded_size(path, sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).filelist))
        with warnings.catch_warnings(action="ignore"):  # about styles and other parts that hold no data
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record them wrongly
                rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
                sheets[sheet.title] = pd.DataFrame(rows, range(1, len(rows) + 1), dtype="string").fillna("")
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise TaskError(f"{path}: not a readable Excel workbook ({error}). Save it again as .xlsx or CSV.") from error
    return sheets
