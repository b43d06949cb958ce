"""The ids and gold labels that outside predictions are scored against, from a run folder or from the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from bench.errors import UsageError
from bench.recording.example_tables import describe_data
from bench.results import examples
from bench.results.auroc import Labels
from bench.results.examples import FILE_ID, LARGELY, ExampleFiles
from bench.results.external import TaskData
from bench.results.groups import is_group_column
from bench.results.predictions import indices
from bench.results.records import ID_SPLIT, Record
from bench.tasks import Task
from bench.tasks.copies import has_a_relative_in
from bench.tasks.labels import LabelSpace


@dataclass(frozen=True, eq=False)
class SplitKey:
    ids: list[str]
    gold: Labels
    space: LabelSpace
    left_out: Sequence[str]
    """The ids of the file's other rows, which are unlabelled or beyond a cap."""
    annotations: pd.DataFrame
    """The columns that give each example's groups."""
    texts: Callable[[], pd.DataFrame]
    file_ids: Mapping[str, str] | None
    """Where `ids` are row numbers and the data has a column of ids too: those, by the number."""
    knows_file_ids: bool = True


@dataclass(frozen=True, eq=False)
class AnswerKey:
    task: TaskData
    column_names: Mapping[str, list[str]]
    split: Callable[[str], SplitKey]

    @property
    def splits(self) -> list[str]:
        return [name for name in self.task.data if name != "train"]

    @classmethod
    def of_task(cls, task: Task) -> Self:
        def split(name: str) -> SplitKey:
            (found,) = (split for split in task.scored if split.name == name)
            ids, annotations = found.details["id"].tolist(), _annotations(found.details)
            file_ids = found.file_ids and {number: found.file_ids[number] for number in (*ids, *found.left_out)}
            return SplitKey(ids, found.labels, found.space, found.left_out, annotations, lambda: found.texts, file_ids)

        return cls(TaskData(task.name, task.classes, describe_data(task)), task.column_names, split)

    @classmethod
    def of_record(cls, root: Path, record: Record) -> Self:
        """From the tables of examples in the folder, so that no data is needed."""

        def files(name: str) -> ExampleFiles:
            return ExampleFiles.of(root, record.task, record.data, name)

        def split(name: str) -> SplitKey:
            facts = examples.require(files(name).facts)
            space = LabelSpace.stored(facts.attrs)
            left_out = examples.load(files(name).left_out)  # without it, a file must have the scored rows only
            rows = pd.concat([facts, left_out])
            return SplitKey(
                facts["id"].tolist(),
                indices(facts["gold"].tolist(), space.names),
                space,
                [] if left_out is None else left_out["id"].tolist(),
                _annotations(facts),
                lambda: examples.require(files(name).texts),
                dict(zip(rows["id"], rows[FILE_ID], strict=True)) if FILE_ID in facts else None,
                knows_file_ids="has_file_ids" in facts.attrs,
            )

        classes = examples.require(files(ID_SPLIT).facts).attrs["classes"]
        column_names = examples.require(files(ID_SPLIT).texts).attrs["column_names"]
        return cls(TaskData(record.task, classes, record.data), column_names, split)


def _annotations(details: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: details[name].array for name in filter(is_group_column, details.columns)})


def with_the_folders_holdout(task: Task, records: Sequence[Record], warn: Callable[[str], None]) -> Task:
    """A folder whose rows were held out one by one goes on with them, unless they are largely copies of train."""
    used = {name: data for record in records if record.task == task.name for name, data in record.data.items()}
    if (by_row := task.held_out_by_row) is None:
        return task
    held_out = [split for split in by_row.scored if split.is_held_out and split.name in used]
    if not held_out or any(split.capped(used[split.name].rows).digest != used[split.name].digest for split in held_out):
        return task
    share = max(np.mean(has_a_relative_in(split, by_row.train)) for split in held_out)
    leak = (
        f"up to {share:.0%} of the rows that an earlier release held out of {task.name} have a copy or an edit in train"
    )
    if share > LARGELY:
        warn(f"{leak}, so they are drawn anew.")
        return task
    warn(f"{leak}. This folder goes on with those rows. In a new --out, copies stay together.")
    return by_row


def as_in_the_folder(task: Task, records: Sequence[Record], remedy: str) -> Task:
    """The task with the caps on rows that the folder's records have. Other examples than theirs are refused."""
    used = {name: data for record in records for name, data in record.binding_data.items()}
    task = task.with_splits(
        split.capped(used[split.name].rows if split.name in used else None) for split in (task.train, *task.scored)
    )
    for name, own in describe_data(task).items():
        if name in used and (own.digest, own.traits) != (used[name].digest, used[name].traits):
            what = (
                f"other {name} examples"
                if own.digest != used[name].digest
                else f"other groups, or another metric, on {name}"
            )
            raise UsageError(
                f"the folder's results on {task.name} come from {what} than --tasks and --data give. {remedy}"
            )
    return task
