"""Records of predictions that were made outside the harness."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.results import scoring
from bench.results.errors import ResultsError
from bench.results.folder import MANIFEST, RunFolder
from bench.results.predictions import score_columns
from bench.results.records import Protocol, Record, RunEntry, Selection, SplitData
from bench.results.scoring import Answers

NO_PROTOCOL = Protocol(profile="external", backbone="unknown", backbone_revision="", recipe={})


@dataclass(frozen=True)
class TaskData:
    """The examples of a task that predictions are scored on."""

    name: str
    classes: Sequence[str]
    data: Mapping[str, SplitData]
    """Of train, and of each split that can be scored."""


@dataclass(frozen=True, eq=False)
class OutsideSplit:
    ids: Sequence[str]
    labels: Sequence[str]
    label_of_class: Sequence[int]
    answers: Answers
    annotations: pd.DataFrame
    """The columns that give each example's groups."""


def add_external(
    root: Path,
    task: TaskData,
    method: str,
    seed: int,
    splits: Mapping[str, OutsideSplit],
    file: str,
    about: Mapping[str, Any] | None = None,
) -> Record:
    """Splits that an earlier call gave for this method and seed are kept.

    `about` describes a classifier that made all the predictions here. Nothing of an earlier call is then kept.
    """
    folder, place = RunFolder(root), (task.name, method, seed)
    cells = {cell.place: cell for cell in folder.manifest().cells} if (root / MANIFEST).exists() else {}
    scores, rows, data = {}, {}, dict(task.data)
    if about is None and place in cells and (name := cells[place].record):
        earlier = folder.record(name)
        scores, rows = dict(earlier.scores), _rows_by_split(folder.predictions_path(name))
        data |= {split: earlier.data[split] for split in scores if split not in splits}
    for split, own in splits.items():
        scores[split] = scoring.split_score(own.answers, own.labels, own.label_of_class, stage="")
        gold, predicted = (np.array(own.labels)[labels] for labels in (own.answers.gold, own.answers.predicted))
        columns = pd.DataFrame({"id": own.ids, "split": split, "gold": gold, "predicted": predicted})
        rows[split] = columns.join(own.annotations).join(score_columns(own.answers, task.classes))
    predictions = pd.concat([rows[split] for split in scores], ignore_index=True)
    content = f"{place} {[own.digest for own in data.values()]}{about or ''}".encode()
    content += pd.util.hash_pandas_object(predictions, index=False).to_numpy().tobytes()
    record = Record(
        key=hashlib.sha256(content).hexdigest()[:20],
        method=method,
        aliases=[],
        task=task.name,
        seed=seed,
        config={},
        selection=Selection(method=method, rule="unknown", budget=None, pinned={}, trials=[], config={}),
        checkpoint="last",
        protocol=NO_PROTOCOL,
        data=data,
        absent_splits=[],
        scores=scores,
        plan_key="external",
        model_key="",
        weights={},
        lineage=[],
        environment=dict(about or {}),
        command="",
        external=file,
    )
    name = folder.record_name(*place, record.key)
    folder.save_record(name, record, predictions)
    folder.save_manifest((cells | {place: RunEntry(method=method, task=task.name, seed=seed, record=name)}).values())
    return record


def _rows_by_split(path: Path) -> dict[str, pd.DataFrame]:
    try:
        return {str(split): rows for split, rows in pd.read_parquet(path).groupby("split")}
    except (OSError, ValueError) as error:
        raise ResultsError(f"{path} is missing or damaged. Use another --method.") from error
