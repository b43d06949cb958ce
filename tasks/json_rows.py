"""JSON Lines, and JSON files that hold one array of objects."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from bench.tasks import limits
from bench.tasks.errors import TaskError

# Numbers stay as written: pandas would turn long ids into floats, and cannot say which line is broken.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
AS_RECORDS = 'Write one object for each example; in pandas, use orient="records".'


def parse_json_lines(path: Path, text: str) -> pd.DataFrame:
    limits.check_line_lengths(path, text)
    lines = {number: line for number, line in enumerate(text.split("\n"), start=1) if line.strip()}
    rows = {number: _decode(path, line, number, "Write one object per line.") for number, line in lines.items()}
    return _frame(path, "line", rows)


def parse_json_array(path: Path, text: str) -> pd.DataFrame:
    return _frame(path, "row", dict(enumerate(_decode(path, text, 1, "Correct the file."), start=1)))


def _decode(path: Path, text: str, first_line: int, remedy: str) -> Any:
    try:
        value = DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise TaskError(f"{path}, line {line}: not valid JSON ({error.msg}). {remedy}") from error
    except RecursionError as error:
        raise limits.too_deep(f"{path}, line {first_line}") from error
    if text.count("[") + text.count("{") > limits.MAX_NESTING:
        limits.check_nesting(f"{path}, line {first_line}", value)
    return value


def _frame(path: Path, unit: str, rows: dict[int, Any]) -> pd.DataFrame:
    for number, row in rows.items():
        if not isinstance(row, dict):
            raise TaskError(f"{path}, {unit} {number}: not a JSON object. {AS_RECORDS}")
        if len(rows) == 1 and row and all(isinstance(value, dict | list) for value in row.values()):
            first = next(iter(row))
            raise TaskError(
                f"{path}, {unit} {number}: {first!r} holds a list or an object, as do all its keys. {AS_RECORDS}"
            )
    names = pd.Index(dict.fromkeys(name for row in rows.values() for name in row), dtype=object)
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)
