"""Reads the texts and the labels out of a table's cells."""

import ast
import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.tasks.errors import TaskError
from bench.tasks.labels import UNLABELLED, LabelSpace, fold_label
from bench.tasks.tables import Table

BYTES_LITERAL = re.compile(r"""b'(?:[^'\\]|\\.)*'|b"(?:[^"\\]|\\.)*["]""")


def read_texts(table: Table, column: str, warn: Callable[[str], None]) -> "pd.Series[str]":
    texts = table.cells[column]
    if texts.isna().any():
        raise TaskError(f"{table.place(texts.isna().idxmax())}: no value for {column!r}. Add one or remove the row.")
    empty = texts == ""
    if empty.all():
        raise TaskError(f"{table.path}: {column!r} is empty in every row. Check that it is the text column.")
    if empty.any():
        warn(f"{table.place(empty.idxmax())}: {column!r} is empty ({empty.sum()} such row(s), used as they are).")
    return texts.map(_unwrap_bytes_literal)


def label_indices(table: Table, column: str, space: LabelSpace) -> NDArray[np.int64]:
    """Into `space.names`, with -1 for a row that is marked as unlabelled."""
    labels, known = table.cells[column].fillna(""), {**dict.fromkeys(UNLABELLED, -1), **space.spellings}
    indices = labels.map({label: known.get(fold_label(label), -2) for label in labels.unique()})
    unknown = labels[indices < -1]
    if len(unknown):
        line, label = unknown.index[0], unknown.iloc[0]
        problem = f"unknown label {label!r}" if label else "no label"
        numbers = sorted(int(spelling) for spelling in space.spellings if spelling.isdecimal())
        by_number = f" (or {numbers[0]} to {numbers[-1]})" if numbers and str(numbers[0]) not in space.names else ""
        raise TaskError(
            f"{table.place(line)}: {problem} in column {column!r}; {len(unknown)} row(s) have no valid label. "
            f"Use one of {', '.join(space.names)}{by_number}, or remove the row."
        )
    _check_numbering(table, column, space)
    return indices.to_numpy(dtype=np.int64)


def _check_numbering(table: Table, column: str, space: LabelSpace) -> None:
    """Under `merge`, 0 and 1 could number the classes or the merged labels. The wrong reading can leave one label."""
    typed = set(map(fold_label, table.cells[column].dropna().unique())) - set(UNLABELLED)
    numbers = set(map(str, range(len(space.names)))) - set(map(fold_label, space.names))
    if len(typed) > 1 and typed <= numbers and any(space.spellings[number] != int(number) for number in typed):
        as_classes = ", ".join(f"{number} as {space.names[space.spellings[number]]}" for number in sorted(typed))
        if len(space.names) < len(space.of_class):
            raise TaskError(
                f"{table.path}: the numbers in column {column!r} could stand for the task's classes, which `merge` "
                f"would count {as_classes}, or for the merged labels. "
                f"Write the labels by name: {', '.join(space.names)}."
            )


def check_double_meanings(table: Table, column: str, classes: Sequence[str], space: LabelSpace) -> None:
    """A merged label may have the name of a class that counts as another, as 1 does in merging 1 to 5 into 0 and 1."""
    typed = set(map(fold_label, table.cells[column].dropna().unique()))
    as_class = dict(zip(map(fold_label, classes), space.of_class, strict=True))
    doubtful = sorted(label for label in typed & set(as_class) if as_class[label] != space.spellings[label])
    if doubtful and (typed & set(as_class)) - set(map(fold_label, space.names)):
        raise TaskError(
            f"{table.path}: {doubtful[0]!r} is both a class and, under `merge`, the name of another label, and the "
            "file holds classes. Give the merged labels names of their own."
        )


def _unwrap_bytes_literal(text: str) -> str:
    """PAWS-QQP, when rebuilt under Python 3, holds each sentence as `b'...'`."""
    if not BYTES_LITERAL.fullmatch(text):
        return text
    try:
        return str(ast.literal_eval(text), "utf-8").strip()
    except (SyntaxError, ValueError):  # Python would not have written this, so it is ordinary text.
        return text
