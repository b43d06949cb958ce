"""Reads the columns `logit:CLASS` or `score:CLASS` of an outside model's predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from bench.errors import UsageError
from bench.results.auroc import Floats
from bench.results.scoring import SCORE
from bench.tasks.columns import fold_column
from bench.tasks.tables import Table

LOGIT = "logit:"
KINDS = (LOGIT, SCORE)
"""Logits come first, as probabilities are often rounded."""
ROUNDING = 1e-6


def score_column_names(classes: Sequence[str]) -> list[str]:
    return [kind + name for kind in KINDS for name in classes]


def read_class_scores(table: Table, classes: Sequence[str]) -> Floats | None:
    """[example, class], from 0 to 1. None if the file has no such column, or leaves all of them empty."""
    offered = [header for header in table.headers if fold_column(header).startswith(KINDS)]
    complete = [kind for kind in KINDS if all(kind + name in table.cells for name in classes)]
    if offered and not complete:
        kind = next(kind for kind in KINDS if fold_column(offered[0]).startswith(kind))
        lacking = next(name for name in classes if kind + name not in table.cells)
        raise UsageError(
            f"{table.path} has the column {offered[0]!r}, but no {kind + lacking!r}. Give one for each class of the "
            f"task, by its name, also where a split merges classes: {', '.join(classes)}."
        )
    for kind in complete:
        cells = table.cells[[kind + name for name in classes]]
        if (cells != "").any(axis=None):
            return _probabilities(table, cells, kind)
    return None


def _probabilities(table: Table, cells: pd.DataFrame, kind: str) -> Floats:
    typed = pd.Series(cells.to_numpy().ravel(), dtype="string").str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    values = pd.to_numeric(typed, errors="coerce").to_numpy(np.float64, na_value=np.nan).reshape(cells.shape)
    if kind == LOGIT:
        valid, possible, expected = values < np.inf, values > -np.inf, "a number"
    else:
        valid, possible = (values >= 0) & (values <= 1 + ROUNDING), values > 0
        expected = "a probability from 0 to 1. Call the columns logit:CLASS if they hold logits or log-probabilities"
    if not valid.all():
        row, column = map(int, np.argwhere(~valid)[0])
        raise UsageError(
            f"{table.place(cells.index[row])}: {cells.columns[column]} is {cells.iat[row, column]!r}. Give {expected}."
        )
    if not (has_a_class := possible.any(axis=1)).all():
        place = table.place(cells.index[int(has_a_class.argmin())])
        raise UsageError(f"{place}: every class has the probability 0. Give the model's scores.")
    return special.softmax(values, axis=1) if kind == LOGIT else values
