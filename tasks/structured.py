"""JSON, JSON Lines and Parquet, whose values have types."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.parquet

from bench.core.errors import TaskError
from bench.tasks import limits

# Numbers stay as written: pandas would turn long ids into floats, and cannot say which line is broken.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
AS_RECORDS = 'Write one object for each example; in pandas, use orient="records".'

BYTES_PER_VALUE = 8
MOST_ROWS_AT_ONCE, MOST_BYTES_AT_ONCE = 2**16, 2**28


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


def parse_parquet(path: Path, content: bytes) -> pd.DataFrame:
    try:
        size = 0
        for part in _sizes(content):
            limits.check_expanded_size(path, size := size + part)
        frame = pd.read_parquet(io.BytesIO(content))
    except TaskError:
        raise
    except (ValueError, OSError) as error:
        raise TaskError(f"{path}: not a readable Parquet file ({error}). Copy or download it again.") from error
    # pandas hides a column that was saved as the index.
    hidden = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return (frame.reset_index(hidden) if hidden else frame).set_axis(range(1, len(frame) + 1))


def _sizes(content: bytes) -> Iterator[int]:
    """The bytes that the table takes, in parts. Each part is safe to measure once those before it are in the limit."""
    about = pyarrow.parquet.read_metadata(io.BytesIO(content))
    chunks = [
        (about.row_group(group).column(place), about.schema.column(place))
        for group in range(about.num_row_groups)
        for place in range(about.num_columns)
    ]
    stored = sum(chunk.total_uncompressed_size for chunk, _ in chunks)
    yield stored
    # A value that repeats is stored once, and so is the start that texts share under DELTA_BYTE_ARRAY.
    yield sum(chunk.num_values * max(BYTES_PER_VALUE, column.length) for chunk, column in chunks) - stored
    texts = [chunk for chunk, _ in chunks if chunk.physical_type == "BYTE_ARRAY"]
    by_deltas = [chunk for chunk in texts if any(name.startswith("DELTA") for name in chunk.encodings)]
    by_dictionary = {chunk.path_in_schema for chunk in texts} - {chunk.path_in_schema for chunk in by_deltas}
    longest = max((chunk.total_uncompressed_size for chunk in by_deltas), default=1)
    rows = min(max(MOST_BYTES_AT_ONCE // longest, 1), MOST_ROWS_AT_ONCE)
    for batch in pyarrow.parquet.ParquetFile(io.BytesIO(content), read_dictionary=by_dictionary).iter_batches(rows):
        yield sum(map(_text_bytes, batch.columns))


def _text_bytes(array: Any) -> int:
    """Of all the texts in the array, were each written out."""
    if isinstance(array, pyarrow.DictionaryArray):
        return int(pyarrow.compute.binary_length(array.dictionary).take(array.indices).sum(min_count=0).as_py())
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    if pyarrow.types.is_nested(array.type):
        return _text_bytes(array.values)
    is_text = isinstance(array, pyarrow.StringArray | pyarrow.LargeStringArray | pyarrow.BinaryArray)
    return int(array.nbytes) if is_text else 0
