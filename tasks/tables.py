"""Reads named columns from JSON Lines, CSV, TSV and Parquet files, and remembers each row's line."""

import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd

from bench.tasks.columns import Wanted, column_places, find_column, missing_column
from bench.tasks.delimited import parse_by_position, parse_delimited
from bench.tasks.errors import TaskError

FORMATS = ("jsonl", "tsv", "csv", "parquet")
MAX_CHARACTERS = 1_000_000

Unit = Literal["line", "row"]


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    cells: pd.DataFrame
    """Stripped text, or NA where a row has no value. The index is the line, or in Parquet the row."""
    sha256: str
    """Of the uncompressed file."""
    unit: Unit = "line"
    headers: tuple[str, ...] = ()
    """Of all the file's columns, also those that were not asked for."""

    def place(self, line: object) -> str:
        return f"{self.path}, {self.unit} {line}"


def read_table(
    path: Path, required: Wanted, optional: Wanted | None = None, positions: Mapping[str, int] | None = None
) -> Table:
    """Column names match in any letter case. Empty rows, a title and a row of totals are passed over."""
    kind = path.name.lower().removesuffix(".gz").rpartition(".")[2]
    if kind not in (*FORMATS, "txt"):
        raise TaskError(f"{path}: unknown kind of file. Save it as one of .{', .'.join(FORMATS)}, gzipped or not.")
    content = _read_bytes(path)
    if kind == "parquet":
        frame = _parse_parquet(path, content)
    elif kind == "jsonl":
        frame = _parse_json_lines(path, _decode(path, content))
    elif positions:
        frame = parse_by_position(path, _decode(path, content), positions)
    else:
        frame = parse_delimited(path, _decode(path, content), required)
    unit: Unit = "row" if kind == "parquet" else "line"
    return pick_columns(path, frame, required, optional, sha256=hashlib.sha256(content).hexdigest(), unit=unit)


def pick_columns(
    path: Path, frame: pd.DataFrame, required: Wanted, optional: Wanted | None, *, sha256: str, unit: Unit
) -> Table:
    if len(frame) == 0:
        raise TaskError(f"{path}: the file is empty: it has no rows of data. Replace it with one that has.")
    table = Table(path, pd.DataFrame(index=frame.index), sha256, unit, tuple(map(str, frame.columns)))
    places, columns = column_places(frame.columns), {}
    for name, spellings in {**(optional or {}), **required}.items():
        position = find_column(path, places, spellings)
        if position is not None:
            columns[name] = _as_text(table, name, frame.iloc[:, position])
        elif name in required:
            raise missing_column(path, name, frame.columns)
    return replace(table, cells=pd.DataFrame(columns, index=frame.index))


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
