"""Records of predictions that were made outside the harness."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from bench.results import scoring
from bench.results.errors import ResultsError
from bench.results.folder import RunFolder
from bench.results.outside_seeds import are_equal, copied_splits
from bench.results.predictions import read_answers, score_columns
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
    truncated: float | None = None


@dataclass(frozen=True, eq=False)
class OutsideSeed:
    """One model's predictions, and the place that they are to have in a run folder."""

    task: TaskData
    method: str
    seed: int
    splits: Mapping[str, OutsideSplit]
    source: str
    """The name of the file or of the model."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Of a classifier that we evaluated. Empty for a file."""
    replaces: Literal["nothing", "its splits", "the seed"] = "nothing"
    """What may go if the seed already has other predictions."""

    @property
    def place(self) -> tuple[str, str, int]:
        return self.task.name, self.method, self.seed


def check_external(root: Path, new: OutsideSeed, warn: Callable[[str], None]) -> list[str]:
    """Refuses what would lose predictions or count one model twice. Returns the seed's stored splits that stay."""
    folder = RunFolder(root)
    entries = [entry for entry in folder.entries() if entry.place[:2] == new.place[:2] and entry.record]
    row = {entry.seed: record for entry in entries if (record := folder.whole_record(entry.record or ""))}
    earlier = row.pop(new.seed, None)
    stored = read_answers(root, earlier) if earlier else {}
    kept = _kept_splits(new, earlier, stored, warn) if earlier else []
    answers = {split: stored[split] for split in kept} | {name: split.answers for name, split in new.splits.items()}
    for seed, other in row.items():
        if bool(other.environment) != bool(new.settings):
            raise ResultsError(
                f"the seeds of {new.method} would come partly from `bench score` and partly from `bench evaluate`, "
                "so they may differ in more than the seed. Choose another --method."
            )
        if copied := copied_splits(answers, read_answers(root, other)):
            raise ResultsError(
                f"{new.source} has the same predictions on {' and '.join(copied)} as seed {seed} of {new.method} "
                f"({other.external}), so it cannot be seed {new.seed}: one model is one seed. Give each seed's own "
                "predictions. If two models do give the same labels, add their class scores."
            )
    return kept


def add_external(root: Path, new: OutsideSeed, warn: Callable[[str], None] = lambda _: None) -> Record:
    folder, task, kept = RunFolder(root), new.task, check_external(root, new, warn)
    entries = {entry.place: entry for entry in folder.entries()}
    scores, rows, data = {}, {}, dict(task.data)
    if kept:
        earlier = folder.record(name := entries[new.place].record or "")
        stored = pd.read_parquet(folder.predictions_path(name))
        for split in kept:
            scores[split], data[split] = earlier.scores[split], earlier.data[split]
            rows[split] = stored[stored["split"] == split]
    for split, given in new.splits.items():
        score = scoring.split_score(given.answers, given.labels, given.label_of_class, stage="")
        scores[split] = score.model_copy(update={"truncated": given.truncated})
        gold, predicted = (np.array(given.labels)[labels] for labels in (given.answers.gold, given.answers.predicted))
        columns = pd.DataFrame({"id": given.ids, "split": split, "gold": gold, "predicted": predicted})
        rows[split] = columns.join(given.annotations).join(score_columns(given.answers, task.classes))
    scores = {split: scores[split] for split in sorted(scores, key=list(data).index)}
    predictions = pd.concat([rows[split] for split in scores], ignore_index=True)
    content = f"{new.place} {[split.digest for split in data.values()]}{new.settings or ''}".encode()
    content += pd.util.hash_pandas_object(predictions, index=False).to_numpy().tobytes()
    record = Record(
        key=hashlib.sha256(content).hexdigest()[:20],
        method=new.method,
        aliases=[],
        task=task.name,
        seed=new.seed,
        config={},
        selection=Selection(method=new.method, rule="unknown", budget=None, pinned={}, trials=[], config={}),
        checkpoint="last",
        protocol=NO_PROTOCOL,
        data=data,
        absent_splits=[],
        scores=scores,
        plan_key="external",
        model_key="",
        weights={},
        lineage=[],
        environment=dict(new.settings),
        command="",
        external=new.source,
    )
    name = folder.record_name(*new.place, record.key)
    record = folder.save_record(name, record, predictions)
    entries[new.place] = RunEntry(method=new.method, task=task.name, seed=new.seed, record=name)
    folder.save_manifest(entries.values())
    return record


def taken(record: Record) -> ResultsError:
    return ResultsError(
        f"seed {record.seed} of {record.method} on {record.task} already has other predictions, from "
        f"{record.external}. Give another --seed or --method, or add --replace."
    )


def _kept_splits(
    new: OutsideSeed, earlier: Record, stored: Mapping[str, Answers], warn: Callable[[str], None]
) -> list[str]:
    others = [split for split in earlier.scores if split not in new.splits]
    same_source = earlier.environment == new.settings
    is_the_same = same_source and (bool(new.settings) or _adds_to(new, earlier, stored))
    if not is_the_same and new.replaces == "nothing":
        raise taken(earlier)
    if stored and (is_the_same or (same_source and new.replaces == "its splits")):
        if others and not is_the_same:
            warn(f"seed {new.seed} of {new.method} keeps its earlier predictions on {' and '.join(others)}.")
        return others
    if others:
        warn(f"seed {new.seed} of {new.method} no longer has predictions on {' and '.join(others)}. Score them again.")
    return []


def _adds_to(new: OutsideSeed, earlier: Record, stored: Mapping[str, Answers]) -> bool:
    """Whether the new predictions only repeat the stored ones, or add splits or class scores to them."""

    def repeats(split: str, given: Answers) -> bool:
        if split not in stored:  # the predictions are damaged, and this mends them
            return bool(np.isclose(scoring.accuracy(given.predicted, given.gold), earlier.scores[split].accuracy))
        return are_equal(given, stored[split]) and (given.scores is not None or stored[split].scores is None)

    return all(repeats(split, given.answers) for split, given in new.splits.items() if split in earlier.scores)
