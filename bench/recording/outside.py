"""Reads an outside model's predictions, and lines them up with the examples of a split."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.errors import UsageError
from bench.recording.answer_keys import AnswerKey, SplitKey
from bench.recording.class_scores import read_class_scores, score_column_names
from bench.results import scoring
from bench.results.auroc import Floats, Labels, merged
from bench.results.data_formats import as_typed
from bench.results.external import OutsideSplit
from bench.results.groups import groups_of
from bench.tasks import read_table
from bench.tasks.cells import label_indices
from bench.tasks.tables import Table

PREDICTED = ["predicted", "prediction", "pred"]
WHOLE_NUMBER = re.compile(r"^(\d+)[.,]0+$")
Warn = Callable[[str], None]


def read_predictions(file: Path, key: AnswerKey) -> Table:
    """The file must give its answers somehow: as `predicted`, as `label`, or as class scores."""
    scores = score_column_names(key.task.classes)
    optional = {"split": ["split"], "label": ["label"], "named": PREDICTED, **{name: [name] for name in scores}}
    table = read_table(file, {"id": ["id", *key.id_columns]}, optional)
    cells = table.cells.fillna("")
    texts = {name: cells[name].map(as_typed) for name in ("id", "split", "label", "named") if name in cells}
    return replace(table, cells=cells.assign(**texts).rename(columns={"named": "predicted"}))


def aligned(table: Table, key: AnswerKey, split: str, warn: Warn) -> OutsideSplit:
    """The answers in the order of the split's examples."""
    own = key.split(split)
    rows = _rows_in_order(table, own, split)
    table = replace(table, cells=table.cells.iloc[rows])
    scores = _usable_scores(table, key.task.classes, warn)
    if "predicted" in table.cells:
        predicted = _labels(table, "predicted", own)
        if scores is not None:
            _compare(table, predicted, merged(scores, own.space.of_class), warn)
    elif scores is not None:
        predicted = scoring.decide(scores, own.space.of_class)
    else:
        predicted = _label_as_prediction(table, own, split, key.task.classes)
    answers = scoring.Answers(own.gold, predicted, scores, groups_of(own.annotations, own.gold))
    return OutsideSplit(own.ids, own.space.names, own.space.of_class, answers, own.annotations)


def _usable_scores(table: Table, classes: Sequence[str], warn: Warn) -> Floats | None:
    """A file with a column `predicted` can be scored without its class scores, so a fault in those does not stop it."""
    try:
        return read_class_scores(table, classes)
    except UsageError as error:
        if "predicted" not in table.cells:
            raise
        warn(f"{error} Only the column 'predicted' is used, which gives no AUROC and no placebos.")
        return None


def _labels(table: Table, column: str, key: SplitKey) -> Labels:
    predicted = label_indices(table, column, key.space)
    if (predicted < 0).any():
        line = table.cells.index[int(predicted.argmin())]
        raise UsageError(f"{table.place(line)}: no label is predicted. Give every example one.")
    return predicted


def _label_as_prediction(table: Table, key: SplitKey, split: str, classes: Sequence[str]) -> Labels:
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


def _compare(table: Table, predicted: Labels, by_label: Floats, warn: Warn) -> None:
    """Columns that were named in the wrong order show here."""
    beaten = np.flatnonzero(by_label[np.arange(len(predicted)), predicted] < by_label.max(axis=1))
    if len(beaten):
        warn(
            f"{table.place(table.cells.index[beaten[0]])}: 'predicted' is not the class with the highest score "
            f"({len(beaten):,} such row(s)). Accuracy follows 'predicted'; AUROC and placebos follow the scores. "
            "Check that each column is named after the right class."
        )


def _rows_in_order(table: Table, key: SplitKey, split: str) -> list[int]:
    """Rows that the run left out may be there or not. Any other id shows that the file counts in another way."""
    typed, known = table.cells["id"].tolist(), set(key.ids)
    if not known.issuperset(typed):
        known.update(key.left_out())
    # A spreadsheet or a float column writes 7 as 7.0.
    ids = [own if own in known else WHOLE_NUMBER.sub(r"\1", own) for own in typed]
    rows: dict[str, int] = {}
    for row, own in enumerate(ids):
        if rows.setdefault(own, row) != row:
            place = table.place(table.cells.index[row])
            raise UsageError(f"{place}: the id {own!r} is repeated. Give each example one prediction.")
    if unknown := [own for own in ids if own not in known]:
        raise UsageError(
            f"{table.place(table.cells.index[rows[unknown[0]]])}: {split} has no example {unknown[0]!r} "
            f"({len(unknown):,} such). Its ids look like {key.ids[0]!r}: row numbers from 0, unless the task file "
            "names an `id` column."
        )
    if missing := [own for own in key.ids if own not in rows]:
        raise UsageError(
            f"{table.path} lacks {len(missing):,} example(s) of {split}, such as {missing[0]!r}. Add them."
        )
    return [rows[own] for own in key.ids]
