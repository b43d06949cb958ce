"""Reads named columns from JSON Lines, CSV, TSV and Parquet files, and remembers each row's line."""

import csv
import gzip
import hashlib
import io
import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from bench.tasks.errors import TaskError

FORMATS = ("jsonl", "tsv", "csv", "parquet")
SEPARATORS = "\t,;|"
HEADER_SEARCH_LINES = 50
MAX_CHARACTERS = 1_000_000

Unit = Literal["line", "row"]
Wanted = Mapping[str, Sequence[str]]
"""Each column to read, with the names that it may have in a file, best first."""


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    cells: pd.DataFrame
    """Stripped text, or NA where a row has no value. The index is the line, or in Parquet the row."""
    sha256: str
    """Of the uncompressed file."""
    unit: Unit = "line"

    def place(self, line: object) -> str:
        return f"{self.path}, {self.unit} {line}"


def read_table(
    path: Path, required: Wanted, optional: Wanted | None = None, positions: Mapping[str, int] | None = None
) -> Table:
    """Column names match in any letter case. Empty rows, and a title above a header, are passed over."""
    kind = path.name.lower().removesuffix(".gz").rpartition(".")[2]
    if kind not in (*FORMATS, "txt"):
        raise TaskError(f"{path}: unknown kind of file. Save it as one of .{', .'.join(FORMATS)}, gzipped or not.")
    content = _read_bytes(path)
    if kind == "parquet":
        frame = _parse_parquet(path, content)
    elif kind == "jsonl":
        frame = _parse_json_lines(path, _decode(path, content))
    elif positions:
        frame = _parse_by_position(path, _decode(path, content), positions)
    else:
        frame = _parse_delimited(path, _decode(path, content), required)
    unit: Unit = "row" if kind == "parquet" else "line"
    return pick_columns(path, frame, required, optional, sha256=hashlib.sha256(content).hexdigest(), unit=unit)


def pick_columns(
    path: Path, frame: pd.DataFrame, required: Wanted, optional: Wanted | None, *, sha256: str, unit: Unit
) -> Table:
    if len(frame) == 0:
        raise TaskError(f"{path}: the file is empty: it has no rows of data. Replace it with one that has.")
    table = Table(path, pd.DataFrame(index=frame.index), sha256, unit)
    for name, spellings in {**(optional or {}), **required}.items():
        position = _find_column(path, frame.columns, spellings)
        if position is not None:
            table.cells[name] = _as_text(table, name, frame.iloc[:, position])
        elif name in required:
            raise _missing_column(path, name, frame.columns)
    return table


def _read_bytes(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TaskError(f"{path}: damaged gzip file ({error}). Copy or download it again.") from error
    except OSError as error:
        raise TaskError(f"{path}: cannot read the file ({error.strerror}). Check the path.") from error


def _decode(path: Path, content: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TaskError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from error


def _parse_parquet(path: Path, content: bytes) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(io.BytesIO(content))
    except (ValueError, OSError) as error:
        raise TaskError(f"{path}: not a readable Parquet file ({error}). Copy or download it again.") from error
    return frame.set_axis(range(1, len(frame) + 1))


def _parse_json_lines(path: Path, text: str) -> pd.DataFrame:
    # Numbers stay as written: pandas would turn long ids into floats, and cannot say which line is broken.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    rows = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            rows[number] = decoder.decode(line)
        except json.JSONDecodeError as error:
            raise TaskError(
                f"{path}, line {number}: not valid JSON ({error.msg}). Write one object per line."
            ) from error
        if not isinstance(rows[number], dict):
            raise TaskError(f"{path}, line {number}: not a JSON object. Write one object per line.")
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


def _parse_delimited(path: Path, text: str, required: Wanted) -> pd.DataFrame:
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
    return frame.take(np.flatnonzero(filled)[1:])


def _parse_by_position(path: Path, text: str, positions: Mapping[str, int]) -> pd.DataFrame:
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
            present = set(map(_fold, cells))
            absent = [name for name, spellings in required.items() if present.isdisjoint(map(_fold, spellings))]
            if not absent:
                return number, separator
            if line.strip():
                candidates.append((len(absent), number, -len(cells), absent[0], cells))
    if not candidates:
        raise TaskError(f"{path}: no header in the first {HEADER_SEARCH_LINES} lines. Put the column names at the top.")
    _, number, _, name, cells = min(candidates)
    raise _missing_column(f"{path}, line {number}", name, cells)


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


def _fold(name: object) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def _find_column(path: Path, columns: Iterable[object], spellings: Sequence[str]) -> int | None:
    for spelling in spellings:
        matches = [position for position, column in enumerate(columns) if _fold(column) == _fold(spelling)]
        if len(matches) > 1:
            raise TaskError(f"{path}: {len(matches)} columns are called {spelling!r}. Rename all but one.")
        if matches:
            return matches[0]
    return None


def _missing_column(place: object, name: str, found: Iterable[object]) -> TaskError:
    listed = ", ".join(repr(str(column)[:40]) for column in found)
    return TaskError(f"{place}: no column {name!r}; found {listed}. Add or rename the column.")


def _as_text(table: Table, name: str, column: "pd.Series[str]") -> "pd.Series[str]":
    if column.dtype == object:
        nested = ~column.map(pd.api.types.is_scalar)
        if nested.any():
            raise TaskError(f"{table.place(nested.idxmax())}: {name!r} holds a list or an object. Make it one value.")
    cells = column.astype("string").str.strip()
    if (too_long := cells.str.len().fillna(0) > MAX_CHARACTERS).any():
        place = table.place(too_long.idxmax())
        raise TaskError(
            f"{place}: {name!r} has over {MAX_CHARACTERS:,} characters. Shorten it, or close an open quote."
        )
    return cells
