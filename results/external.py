"""Records of predictions that were made outside the harness."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.results import scoring
from bench.results.errors import ResultsError
from bench.results.folder import RunFolder
from bench.results.records import Cell, Record, Selection


def add_external(
    root: Path,
    like: Record,
    method: str,
    seed: int,
    splits: Mapping[str, tuple[pd.DataFrame, NDArray[np.int64]]],
    file: str,
) -> Record:
    """`splits` holds each one's table of examples and predicted labels, and `like` is a record on the same data.

    Splits that an earlier call gave for this method and seed are kept.
    """
    folder, place = RunFolder(root), (like.task, method, seed)
    cells = {cell.place: cell for cell in folder.manifest().cells}
    earlier = folder.record(name) if place in cells and (name := cells[place].record) else None
    scores, rows = {}, {}
    if earlier and name:
        try:
            rows = {str(split): own for split, own in pd.read_parquet(folder.predictions_path(name)).groupby("split")}
        except (OSError, ValueError) as error:
            raise ResultsError(
                f"{folder.predictions_path(name)} is missing or damaged. Use another --method."
            ) from error
        scores = dict(earlier.scores)
    for split, (facts, predicted) in splits.items():
        labels = facts.attrs["labels"]
        gold = pd.Categorical(facts["gold"], labels).codes.astype(np.int64)
        scores[split] = scoring.split_score(predicted, gold, labels, stage="")
        rows[split] = pd.DataFrame(
            {
                "id": facts["id"].array,
                "split": split,
                "gold": facts["gold"].array,
                "predicted": np.array(labels)[predicted],
            }
        )
    predictions = pd.concat([rows[split] for split in scores], ignore_index=True)
    data = like.data | (earlier.data if earlier else {})
    content = predictions.to_csv() + "".join(own.digest for own in data.values())
    record = Record(
        key=hashlib.sha256(f"{place}\n{content}".encode()).hexdigest()[:20],
        method=method,
        aliases=[],
        task=like.task,
        seed=seed,
        config={},
        selection=Selection(method=method, rule="unknown", budget=None, pinned={}, trials=[], config={}),
        checkpoint="last",
        protocol=like.protocol,
        data=data,
        absent_splits=[],
        scores=scores,
        plan_key="external",
        model_key="",
        weights={},
        lineage=[],
        environment={},
        command="",
        external=file,
    )
    name = folder.record_name(*place, record.key)
    folder.save_record(name, record, predictions)
    folder.save_manifest((cells | {place: Cell(method=method, task=like.task, seed=seed, record=name)}).values())
    return record
