"""Reads each example's attribute. A group is a label together with a value of the attribute."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.tasks.errors import TaskError
from bench.tasks.labels import fold_label, infer_classes
from bench.tasks.limits import MAX_ATTRIBUTE_VALUES
from bench.tasks.splits import ATTRIBUTE, Split
from bench.tasks.tables import Table
from bench.tasks.taskfile import Official

MEMBERSHIP = {"yes": "yes", "true": "yes", "1": "yes", "no": "no", "false": "no", "0": "no"}


def attribute_spellings(columns: Iterable[tuple[Table, str]]) -> dict[str, str]:
    """One spelling for each value in all the splits, by its folded form. Train's spelling is preferred."""
    spellings: dict[str, str] = {}
    for table, column in columns:
        values = infer_classes(table.cells[column].dropna().unique())
        if len(values) > MAX_ATTRIBUTE_VALUES:
            raise TaskError(
                f"{table.path}: the attribute {column!r} has {len(values):,} different values, and the limit is "
                f"{MAX_ATTRIBUTE_VALUES}. Name a column of a few categories, or make one under [computed]."
            )
        spellings = {fold_label(value): value for value in values} | spellings
    return spellings


def read_attribute(table: Table, column: str, spellings: Mapping[str, str]) -> "pd.Series[str]":
    cells = table.cells[column].fillna("")
    if (empty := cells == "").any():
        raise TaskError(
            f"{table.place(empty.idxmax())}: no value for the attribute {column!r} ({empty.sum():,} such row(s)). "
            "Write a value such as `unknown`, or leave these rows out with `keep`."
        )
    return cells.map({cell: spellings[fold_label(cell)] for cell in cells.unique()})


def read_membership(table: Table, column: str) -> "pd.Series[str]":
    cells = table.cells[column].fillna("")
    answers = cells.map({cell: MEMBERSHIP.get(fold_label(cell), "") for cell in cells.unique()})
    if (unknown := answers == "").any():
        raise TaskError(
            f"{table.place(unknown.idxmax())}: the subgroup {column!r} is {cells[unknown].iloc[0]!r}. "
            "Write yes or no, or make such a column under [computed]."
        )
    return answers


def group_sizes(split: Split) -> pd.DataFrame:
    """The number of examples, with a row for each label and a column for each attribute value that occurs."""
    return pd.crosstab(split.labels, split.details[ATTRIBUTE].to_numpy())


def doubts_about_groups(train: Split, official: Official | None) -> Iterator[str]:
    sizes = group_sizes(train)
    if sizes.shape[1] < 2:
        yield f"{train.origin.file}: every row has the same attribute, so the groups are just the classes."
    if official and official.group_rows and (found := np.ravel(sizes).tolist()) != official.group_rows:
        yield f"{train.origin.file}: train's groups have {found} rows, and the published ones {official.group_rows}."


def train_groups(train: Split) -> NDArray[np.int64]:
    """Each example's group, as label * attributes + attribute. Classes with no example are not counted."""
    (_, labels), (attributes, values) = (
        np.unique(train.labels, return_inverse=True),
        pd.factorize(train.details[ATTRIBUTE], sort=True),
    )
    return np.asarray(labels * len(values) + attributes, np.int64)


def why_groups_are_unusable(train: Split) -> str | None:
    """Why a method cannot train on the split's groups, or None if it can."""
    if ATTRIBUTE not in train.details:
        return "the task names no `attribute`"
    sizes = group_sizes(train)
    if sizes.shape[1] < 2:
        return "every training row has the same attribute"
    if len(empty := np.argwhere(sizes.to_numpy() == 0)):
        label, value = train.space.names[sizes.index[empty[0, 0]]], sizes.columns[empty[0, 1]]
        return f"no training row has the label {label!r} and the attribute {value!r}"
    return None
