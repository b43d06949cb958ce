"""Reads an outside model's predictions, and lines them up with the examples of a split."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.errors import UsageError
from bench.recording.alignment import rows_in_order
from bench.recording.answer_keys import AnswerKey, SplitKey
from bench.recording.class_scores import read_class_scores, score_column_names
from bench.results import scoring
from bench.results.auroc import Floats, Labels, merged
from bench.results.data_formats import as_typed
from bench.results.external import OutsideSplit
from bench.results.groups import groups_of
from bench.tasks import read_table
from bench.tasks.cells import label_indices
from bench.tasks.labels import fold_label
from bench.tasks.tables import Table

PREDICTED = ["predicted", "prediction", "pred"]
Warn = Callable[[str], None]


def read_predictions(file: Path, key: AnswerKey) -> Table:
    """The file must give its answers somehow: as `predicted`, as `label`, or as class scores."""
    scores = score_column_names(key.task.classes)
    optional = {"split": ["split"], "label": ["label"], "named": PREDICTED, **{name: [name] for name in scores}}
    table = read_table(file, {"id": [*key.column_names["id"], "id"]}, optional, with_others=True)
    cells = table.cells.fillna("")
    texts = {name: cells[name].map(as_typed) for name in ("split", "label", "named") if name in cells}
    return replace(table, cells=cells.assign(**texts).rename(columns={"named": "predicted"}))


def aligned(table: Table, key: AnswerKey, split: str, warn: Warn) -> OutsideSplit:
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
    answers = scoring.Answers(examples.gold, predicted, scores, groups_of(examples.annotations, examples.gold))
    return OutsideSplit(examples.ids, examples.space.names, examples.space.of_class, answers, examples.annotations)


def _label_is_gold(table: Table, key: AnswerKey, examples: SplitKey) -> bool:
    """A column `label` holds the answers if nothing else does, or if it is just the class with the highest score."""
    if "label" not in table.cells or "predicted" in table.cells:
        return "label" in table.cells
    try:
        scores = read_class_scores(table, key.task.classes)
    except UsageError:  # perhaps only in a row that is not scored
        return False
    labels = [examples.space.spellings.get(fold_label(cell)) for cell in table.cells["label"]]
    return scores is not None and labels != scoring.decide(scores, examples.space.of_class).tolist()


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
