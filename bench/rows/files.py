"""The rows that come from a file of predictions: its labels, or its columns `logit:CLASS` or `score:CLASS`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from bench.core.errors import UsageError
from bench.core.names import as_typed, find_name, fold_name
from bench.results import scoring
from bench.results.scoring import SCORE, Floats, Labels, merged
from bench.rows.alignment import rows_in_order
from bench.rows.examples import AnswerKey, SplitKey
from bench.rows.outside import Answerer, Warn
from bench.rows.storing import Answered
from bench.tasks import read_table
from bench.tasks.cells import label_indices
from bench.tasks.columns import fold_column
from bench.tasks.labels import fold_label
from bench.tasks.tables import DataTable

LOGIT = "logit:"
KINDS = (LOGIT, SCORE)
"""Logits come first, as probabilities are often rounded."""
ROUNDING = 1e-6

PREDICTED = ["predicted", "prediction", "pred"]


@dataclass
class PredictionFile(Answerer):
    name: str
    split: str | None
    """The one split to take. It is needed if the file has no such column."""
    warn: Warn

    def answer(self, key: AnswerKey) -> Iterator[tuple[str, Answered]]:
        table, names = _read_predictions(Path(self.name), key), {fold_name(name): name for name in key.splits}
        if "split" in table.cells:
            typed = table.cells["split"]
            splits = typed.map({name: find_name("split", name, names) for name in typed.unique()})
        elif self.split is None:
            raise UsageError(f"{table.path} has no column 'split'. Give --split one of {', '.join(key.splits)}.")
        else:
            splits = pd.Series(find_name("split", self.split, names), table.cells.index)
        for split in [find_name("split", self.split, names)] if self.split else splits.unique():
            yield split, _aligned(replace(table, cells=table.cells[splits == split]), key, split, self.warn)


def score_column_names(classes: Sequence[str]) -> list[str]:
    return [kind + name for kind in KINDS for name in classes]


def read_class_scores(table: DataTable, classes: Sequence[str]) -> Floats | None:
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


def _probabilities(table: DataTable, cells: pd.DataFrame, kind: str) -> Floats:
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


def _read_predictions(file: Path, key: AnswerKey) -> DataTable:
    """The file must give its answers somehow: as `predicted`, as `label`, or as class scores."""
    scores = score_column_names(key.task.classes)
    optional = {"split": ["split"], "label": ["label"], "named": PREDICTED, **{name: [name] for name in scores}}
    table = read_table(file, {"id": [*key.column_names["id"], "id"]}, optional, with_others=True)
    cells = table.cells.fillna("")
    texts = {name: cells[name].map(as_typed) for name in ("split", "label", "named") if name in cells}
    return replace(table, cells=cells.assign(**texts).rename(columns={"named": "predicted"}))


def _aligned(table: DataTable, key: AnswerKey, split: str, warn: Warn) -> Answered:
    """The answers in the order of the split's examples."""
    examples = key.split(split)
    rows = rows_in_order(table, key, split, label_is_gold=_label_is_gold(table, key, examples))
    table = replace(table, cells=table.cells.iloc[rows])
    scores = _usable_scores(table, key.task.classes, warn)
    if "predicted" in table.cells:
        predicted = _labels(table, "predicted", examples)
        if scores is not None:
            _compare(table, predicted, merged(scores, examples.space.of_class), warn)
    elif scores is not None:
        predicted = scoring.decide(scores, examples.space.of_class)
    else:
        predicted = _label_as_prediction(table, examples, split, key.task.classes)
    return Answered(scores, predicted)


def _label_is_gold(table: DataTable, key: AnswerKey, examples: SplitKey) -> bool:
    """A column `label` holds the answers if nothing else does, or if it is just the class with the highest score."""
    if "label" not in table.cells or "predicted" in table.cells:
        return "label" in table.cells
    try:
        scores = read_class_scores(table, key.task.classes)
    except UsageError:  # perhaps only in a row that is not scored
        return False
    labels = [examples.space.spellings.get(fold_label(cell)) for cell in table.cells["label"]]
    return scores is not None and labels != scoring.decide(scores, examples.space.of_class).tolist()


def _usable_scores(table: DataTable, classes: Sequence[str], warn: Warn) -> Floats | None:
    """A file with a column `predicted` can be scored without its class scores, so a fault in those does not stop it."""
    try:
        return read_class_scores(table, classes)
    except UsageError as error:
        if "predicted" not in table.cells:
            raise
        warn(f"{error} Only the column 'predicted' is used, which gives no AUROC and no placebos.")
        return None


def _labels(table: DataTable, column: str, key: SplitKey) -> Labels:
    predicted = label_indices(table, column, key.space)
    if (predicted < 0).any():
        line = table.cells.index[int(predicted.argmin())]
        raise UsageError(f"{table.place(line)}: no label is predicted. Give every example one.")
    return predicted


def _label_as_prediction(table: DataTable, key: SplitKey, split: str, classes: Sequence[str]) -> Labels:
    if "label" not in table.cells:
        raise UsageError(
            f"{table.path}: no column 'predicted', and no class scores for {split}; found {', '.join(table.headers)}. "
            f"Add that column, or one like 'logit:{classes[0]}' for each class."
        )
    predicted = _labels(table, "label", key)
    if (predicted == key.gold).all():
        raise UsageError(
            f"{table.path}: its column 'label' holds the gold labels of {split}, so this looks like the data. "
            "Put the model's answers in a column called 'predicted'."
        )
    return predicted


def _compare(table: DataTable, predicted: Labels, by_label: Floats, warn: Warn) -> None:
    """Columns that were named in the wrong order show here."""
    beaten = np.flatnonzero(by_label[np.arange(len(predicted)), predicted] < by_label.max(axis=1))
    if len(beaten):
        warn(
            f"{table.place(table.cells.index[beaten[0]])}: 'predicted' is not the class with the highest score "
            f"({len(beaten):,} such row(s)). Accuracy follows 'predicted'; AUROC and placebos follow the scores. "
            "Check that each column is named after the right class."
        )
