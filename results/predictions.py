"""Reads the per-example predictions that are stored beside a record."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
from numpy.typing import NDArray

from bench.results import scoring
from bench.results.auroc import Labels
from bench.results.folder import RunFolder
from bench.results.groups import groups_of, is_group_column
from bench.results.records import Record
from bench.results.scoring import SCORE, Answers

ROUNDING = 1e-6


def path_of(root: Path, record: Record) -> Path:
    return RunFolder(root).predictions_path(RunFolder.record_name(record.task, record.method, record.seed, record.key))


def is_damaged(root: Path, record: Record) -> bool:
    path = path_of(root, record)
    return path.exists() and RunFolder(root).predictions(path.stem, record) is None


def read_predicted(root: Path, record: Record) -> dict[str, Labels]:
    """By split, as indices into its labels. Empty if the file is absent or damaged."""
    table = _read(root, record, ["predicted"], with_scores=False)
    return {} if table is None else _labels(table["predicted"], record)


def read_answers(root: Path, record: Record) -> dict[str, Answers]:
    """By split. Empty if the file is absent or damaged, or does not give the accuracies in its record."""
    if (table := _read(root, record, ["gold", "predicted"], with_scores=True)) is None:
        return {}
    gold, predicted = _labels(table["gold"], record), _labels(table["predicted"], record)
    for split, score in record.scores.items():
        unknown_label = min(gold[split].min(), predicted[split].min()) < 0
        if unknown_label or abs(scoring.accuracy(predicted[split], gold[split]) - score.accuracy) > ROUNDING:
            return {}
    columns = [
        column.to_numpy()
        for name, column in zip(table.column_names, table.columns, strict=True)
        if name.startswith(SCORE)
    ]
    scores = _by_split(np.stack(columns).T, record) if columns else {}
    # An outside model may have given scores for some splits only.
    whole = {split: own for split, own in scores.items() if not np.isnan(own).any()}
    annotations, groups = table.select([*filter(is_group_column, table.column_names)]), {}
    if annotations.num_columns:
        rows = _by_split(np.arange(len(table)), record)
        groups = {split: groups_of(annotations.take(rows[split]).to_pandas(), gold[split]) for split in record.scores}
    return {
        split: Answers(gold[split], predicted[split], whole.get(split), groups.get(split)) for split in record.scores
    }


def score_columns(answers: Answers, classes: Sequence[str]) -> pd.DataFrame:
    """The class scores as they are stored. There are no columns if the model gave none."""
    return pd.DataFrame(answers.scores, columns=None if answers.scores is None else [SCORE + name for name in classes])


def indices(names: Sequence[str], labels: Sequence[str]) -> Labels:
    """The place of each name among `labels`, or -1."""
    places = {label: place for place, label in enumerate(labels)}
    return np.array([places.get(name, -1) for name in names], np.int32)


def _read(root: Path, record: Record, labels: list[str], *, with_scores: bool) -> Any:
    if (content := RunFolder(root).predictions(path_of(root, record).stem, record)) is None:
        return None
    try:
        with pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content), read_dictionary=labels) as file:
            names = file.schema_arrow.names if with_scores else []
            scores = [name for name in names if name.startswith(SCORE) or is_group_column(name)]
            table = file.read([*labels, *scores], use_threads=False)
    except (OSError, KeyError, pyarrow.ArrowInvalid):
        return None
    return table if len(table) == sum(score.n for score in record.scores.values()) else None


def _labels(column: Any, record: Record) -> dict[str, Labels]:
    column = column.unify_dictionaries().combine_chunks()
    names = column.dictionary.to_pylist()
    return {
        split: indices(names, list(record.scores[split].predicted)).take(codes)
        for split, codes in _by_split(column.indices.to_numpy(), record).items()
    }


def _by_split(rows: NDArray[Any], record: Record) -> dict[str, NDArray[Any]]:
    ends = np.cumsum([score.n for score in record.scores.values()])
    return dict(zip(record.scores, np.split(rows, ends[:-1]), strict=True))
