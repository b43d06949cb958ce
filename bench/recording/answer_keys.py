"""The ids and gold labels that outside predictions are scored against, from a run folder or from the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from bench.errors import UsageError
from bench.recording.example_tables import describe_data
from bench.results import examples
from bench.results.auroc import Labels
from bench.results.examples import ExampleFiles
from bench.results.external import TaskData
from bench.results.groups import is_group_column
from bench.results.predictions import indices
from bench.results.records import ID_SPLIT, Record
from bench.tasks import Task
from bench.tasks.labels import LabelSpace


@dataclass(frozen=True, eq=False)
class SplitKey:
    ids: list[str]
    gold: Labels
    space: LabelSpace
    left_out: Callable[[], Sequence[str]]
    """The ids of the file's other rows, which are unlabelled or beyond a cap."""
    annotations: pd.DataFrame
    """The columns that give each example's groups."""


@dataclass(frozen=True, eq=False)
class AnswerKey:
    task: TaskData
    id_columns: Sequence[str]
    split: Callable[[str], SplitKey]

    @property
    def splits(self) -> list[str]:
        return [name for name in self.task.data if name != "train"]

    @classmethod
    def of_task(cls, task: Task) -> Self:
        def split(name: str) -> SplitKey:
            (own,) = (split for split in task.scored if split.name == name)
            return SplitKey(
                own.details["id"].tolist(), own.labels, own.space, lambda: own.left_out, _annotations(own.details)
            )

        return cls(TaskData(task.name, task.classes, describe_data(task)), task.column_names["id"], split)

    @classmethod
    def of_record(cls, root: Path, record: Record) -> Self:
        """From the tables of examples in the folder, so that no data is needed."""

        def files(name: str) -> ExampleFiles:
            return ExampleFiles.of(root, record.task, record.data, name)

        def split(name: str) -> SplitKey:
            facts, data = examples.require(files(name).facts), record.data[name]
            space, is_whole = LabelSpace.stored(facts.attrs), data.file_rows + data.unlabelled == data.rows

            def left_out() -> list[str]:
                return [] if is_whole else examples.require(files(name).left_out)["id"].tolist()

            return SplitKey(
                facts["id"].tolist(), indices(facts["gold"].tolist(), space.names), space, left_out, _annotations(facts)
            )

        classes = examples.require(files(ID_SPLIT).facts).attrs["classes"]
        id_columns = examples.require(files(ID_SPLIT).texts).attrs["column_names"]["id"]
        return cls(TaskData(record.task, classes, record.data), id_columns, split)


def _annotations(details: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: details[name].array for name in filter(is_group_column, details.columns)})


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
