"""Parquet files. A few kilobytes can stand for gigabytes, so a file is measured before it is read."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.parquet

from bench.tasks import limits
from bench.tasks.errors import TaskError

BYTES_PER_VALUE = 8
MOST_ROWS_AT_ONCE, MOST_BYTES_AT_ONCE = 2**16, 2**28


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
