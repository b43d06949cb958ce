"""Reads an outside model's predictions, and lines them up with the examples that a run scored."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.errors import UsageError
from bench.results import examples
from bench.results.data_formats import FORMULA_STARTS
from bench.results.examples import ExampleFiles
from bench.results.records import ID_SPLIT, Record
from bench.tasks import read_table
from bench.tasks.labels import LabelSpace
from bench.tasks.loading import label_indices
from bench.tasks.tables import Table

PREDICTED = ["predicted", "prediction", "pred"]


def read_predictions(file: Path, root: Path, like: Record) -> Table:
    """`like` is a record on the same data. The column `named` is absent if `label` stood in for `predicted`."""
    about = examples.require(ExampleFiles.of(root, like.task, like.data, ID_SPLIT).texts).attrs
    required = {"id": ["id", *about["column_names"]["id"]], "predicted": [*PREDICTED, "label"]}
    return read_table(file, required, {"split": ["split"], "named": PREDICTED})


def aligned(table: Table, root: Path, like: Record, split: str) -> tuple[pd.DataFrame, NDArray[np.int64]]:
    """The split's table of examples, and the predicted labels in its order."""
    files = ExampleFiles.of(root, like.task, like.data, split)
    facts, table = examples.require(files.facts), replace(table, cells=table.cells.fillna("").map(_as_typed))
    wanted, data = pd.Index(facts["id"]), like.data[split]
    may_hold_others = data.file_rows + data.unlabelled > data.rows and not table.cells["id"].isin(wanted).all()
    others = examples.require(files.left_out)["id"].tolist() if may_hold_others else []
    rows = pd.Index(_checked_ids(table, wanted, others, split)).get_indexer(wanted)
    table, space = replace(table, cells=table.cells.iloc[rows]), LabelSpace.stored(facts.attrs)
    predicted = label_indices(table, "predicted", space)
    if (predicted < 0).any():
        line = table.cells.index[int(predicted.argmin())]
        raise UsageError(f"{table.place(line)}: no label is predicted. Give every example one.")
    if "named" not in table.cells and (np.array(space.names)[predicted] == facts["gold"]).all():
        raise UsageError(
            f"{table.path}: its column 'label' holds the gold labels of {split}, so this looks like the data. "
            "Put the model's answers in a column called 'predicted'."
        )
    return facts, predicted


def _checked_ids(table: Table, wanted: "pd.Index[str]", left_out: list[str], split: str) -> "pd.Series[str]":
    """Rows that the run left out may be there or not. Any other id shows that the file counts in another way."""
    typed, known = table.cells["id"], [*wanted, *left_out]
    # A spreadsheet or a float column writes 7 as 7.0.
    ids = typed.where(typed.isin(known), typed.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True))
    if len(again := ids[ids.duplicated()]):
        raise UsageError(
            f"{table.place(again.index[0])}: the id {again.iloc[0]!r} is repeated. Give each example one prediction."
        )
    if len(unknown := ids[~ids.isin(known)]):
        raise UsageError(
            f"{table.place(unknown.index[0])}: {split} has no example {unknown.iloc[0]!r} ({len(unknown):,} such). "
            f"Its ids look like {wanted[0]!r}: row numbers from 0, unless the task file names an `id` column."
        )
    if len(missing := wanted[~wanted.isin(ids)]):
        raise UsageError(
            f"{table.path} lacks {len(missing):,} example(s) of {split}, such as {missing[0]!r}. Add them."
        )
    return ids


def _as_typed(cell: str) -> str:
    """Without the quote by which our own CSV files keep a spreadsheet from running a cell."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
