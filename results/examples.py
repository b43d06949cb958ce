"""What a run folder knows about a split's examples, so that reports and analyses need no data."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow

from bench.core.atomic import write_atomically
from bench.core.errors import ResultsError
from bench.core.names import ID_SPLIT
from bench.results.records import Record, SplitData

EXAMPLES_FORMAT = 1
FILE_ID = "file_id"
LARGELY = 0.5
"""A split with a greater share of copies of training rows measures memory, and not a method."""
SEEN_IN = ("train", ID_SPLIT)
"""Each has a column that says which examples also occur there."""


@dataclass(frozen=True)
class ExampleFiles:
    """Tables with a row for each example. The texts stand apart, so that results can be shared without them."""

    facts: Path
    texts: Path
    left_out: Path
    """The ids of the file's other rows, which an outside model's predictions may include."""

    @classmethod
    def of(cls, root: Path, task: str, data: Mapping[str, SplitData], split: str) -> Self:
        identity = " ".join([task, split, *(data[name].digest for name in (*SEEN_IN, split) if name in data)])
        name = f"{hashlib.sha256(identity.encode()).hexdigest()[:20]}.parquet"
        return cls(root / "examples" / name, root / "texts" / name, root / "examples" / f"left-out-{name}")


def save(path: Path, table: pd.DataFrame) -> None:
    table.attrs["version"] = EXAMPLES_FORMAT
    write_atomically(path, table.to_parquet(index=False, write_page_checksum=True))


def load(path: Path) -> pd.DataFrame | None:
    """None for a table that is absent or damaged, as repeating the run writes it again."""
    try:
        table = pd.read_parquet(path, page_checksum_verification=True)
    except (OSError, pyarrow.ArrowInvalid):
        return None
    if table.attrs.get("version", EXAMPLES_FORMAT) > EXAMPLES_FORMAT:
        raise ResultsError(f"{path} is from a newer release. Upgrade shortcut-bench.")
    return table


def require(path: Path) -> pd.DataFrame:
    if (table := load(path)) is None:
        raise ResultsError(
            f"{path} is missing or damaged. To write it again, repeat the command that made this folder: `bench run`, "
            "which needs no training for it, `bench evaluate`, or `bench score` with --tasks."
        )
    return table


def share_in_train(root: Path, record: Record, split: str) -> float:
    """The table of examples follows the task file as it is now. Without the table, the record says what it knew."""
    data = record.data[split]
    if (facts := load(ExampleFiles.of(root, record.task, record.data, split).facts)) is None:
        return (data.copies_of_train or 0) / data.rows
    return int(facts.attrs.get("copies_of_train", facts["train"].sum())) / data.rows
