"""Applies a task file's `keep` and `[computed]` to a table that has just been read."""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from bench.tasks.errors import TaskError
from bench.tasks.labels import fold_label
from bench.tasks.tables import Table
from bench.tasks.taskfile import Computed

WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def kept_rows(table: Table, keep: Mapping[str, Sequence[str]]) -> Table:
    for column, values in keep.items():
        cells, wanted = table.cells[column].fillna(""), set(map(fold_label, values))
        kept = cells.isin([cell for cell in cells.unique() if fold_label(cell) in wanted])
        if not kept.any():
            raise TaskError(
                f"{table.path}: no row has {' or '.join(map(repr, values))} in column {column!r}. Correct `keep`."
            )
        table = replace(table, cells=table.cells[kept])
    return table


def with_computed(table: Table, computed: Mapping[str, Computed]) -> Table:
    """A column whose source the table lacks is left out. The reader has already refused that if it is required."""
    columns = {
        name: _compute(table, rule.source or name, rule)
        for name, rule in computed.items()
        if (rule.source or name) in table.cells
    }
    return replace(table, cells=table.cells.assign(**columns))


def _compute(table: Table, source: str, rule: Computed) -> "pd.Series[str]":
    cells = table.cells[source]
    if rule.if_missing is not None:
        cells = cells.fillna("").replace("", rule.if_missing)
    if rule.words is not None:
        words = {word for own in rule.words for word in _words(own)}
        holds = cells.fillna("").map(lambda text: not words.isdisjoint(_words(text)))
    elif rule.at_least is not None:
        numbers = pd.to_numeric(cells.fillna("").map(_as_number), errors="coerce")
        if numbers.isna().any():
            line = numbers.isna().idxmax()
            raise TaskError(
                f"{table.place(line)}: {source!r} holds no number ({numbers.isna().sum():,} such row(s)). "
                "Correct the row, or give the computed column an `if_missing` value."
            )
        holds = numbers >= rule.at_least
    else:
        return cells
    return holds.map(dict(zip((False, True), rule.values, strict=True))).astype("string")


def _words(text: str) -> list[str]:
    """As Sagawa et al. (2020) split a text when they look for negation."""
    return text.translate(WITHOUT_PUNCTUATION).lower().split()


def _as_number(cell: str) -> str:
    return {"true": "1", "false": "0"}.get(cell.casefold(), re.sub(r"^(-?\d+),(?!\d{3}$)(\d+)$", r"\1.\2", cell))
