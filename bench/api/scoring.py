"""Adds an outside model's predictions to a run folder, or starts a folder with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from bench.api.names import find_name, find_task, find_tasks, warn_about
from bench.api.reporting import save_leaderboard
from bench.console import warn
from bench.errors import UsageError
from bench.lock import exclusive
from bench.recording.answer_keys import AnswerKey, as_in_the_folder
from bench.recording.example_tables import describe_examples
from bench.recording.outside import Warn, aligned, read_predictions
from bench.results import sources
from bench.results.external import OutsideSplit, add_external
from bench.results.folder import MANIFEST
from bench.results.sources import Results, fold_name
from bench.store import Store
from bench.tasks import Task
from bench.tasks.tables import Table

GIVE_TASKS = "To start with these predictions, name their task with --tasks, and its data with --data."
USE_THE_FOLDERS = "Leave both out to use the folder's examples, or name a new folder."


@dataclass(frozen=True)
class Submission:
    file: Path
    method: str
    seed: int
    task: str | None
    split: str | None


@dataclass(frozen=True)
class Checked:
    """All that is to be stored. Nothing is written before it has been made."""

    key: AnswerKey
    task: Task | None
    method: str
    splits: dict[str, OutsideSplit]


def load_named_task(names: Sequence[str], chosen: str | None, data: Path | None) -> Task:
    tasks = {own.name: own for own in find_tasks(names)}
    warn_about(task := tasks[find_task(tasks, chosen)].load(data))
    return task


def submit(root: Path, submission: Submission, task: Task | None) -> pd.DataFrame:
    """Without `task`, the examples are those that the folder already describes."""
    if not (root / MANIFEST).exists():  # the lock makes the folder, which bad input should not leave behind
        _check(root, submission, task, lambda _: None)
    with exclusive(Store(root)):
        checked = _check(root, submission, task, warn)
        if checked.task:
            describe_examples(checked.task, root)
        splits = checked.splits
        record = add_external(root, checked.key.task, checked.method, submission.seed, splits, submission.file.name)
        save_leaderboard(root)
    place = {"method": record.method, "task": record.task, "seed": record.seed}
    return pd.DataFrame(
        [
            {**place, "split": split, "accuracy": record.scores[split].accuracy, "n": record.scores[split].n}
            for split in splits
        ]
    )


def _check(root: Path, submission: Submission, task: Task | None, warn: Warn) -> Checked:
    if not (task or (root / MANIFEST).exists()):
        raise UsageError(f"{root} is not a run folder: it has no {MANIFEST}. {GIVE_TASKS}")
    results = sources.from_folder(root) if (root / MANIFEST).exists() else Results([])
    name = task.name if task else find_task((own.task for own in results.records), submission.task, GIVE_TASKS)
    records = [record for record in results.records if record.task == name]
    if task:
        key = AnswerKey.of_task(task := as_in_the_folder(task, records, USE_THE_FOLDERS))
    else:
        key = AnswerKey.of_record(root, max(records, key=lambda record: (not record.external, len(record.data))))
    method = free_name(results, submission.method)
    tables = _by_split(read_predictions(submission.file, key), key.splits, submission.split)
    return Checked(key, task, method, {split: aligned(table, key, split, warn) for split, table in tables.items()})


def free_name(results: Results, typed: str) -> str:
    taken = {fold_name(name) for record in results.trained for name in (record.method, *record.aliases)}
    if (
        not typed.strip()
        or "," in typed
        or fold_name(typed) in taken | {fold_name(c.method) for c in results.unfinished}
    ):
        raise UsageError(
            f"--method {typed!r} is empty, has a comma, or names a method that is trained here. Choose another."
        )
    return next((name for name in results.methods if fold_name(name) == fold_name(typed)), typed.strip())


def _by_split(table: Table, known: list[str], only: str | None) -> dict[str, Table]:
    names = {fold_name(name): name for name in known}
    if "split" not in table.cells:
        if only is None:
            raise UsageError(f"{table.path} has no column 'split'. Give --split one of {', '.join(known)}.")
        return {find_name("split", only, names): table}
    typed = table.cells["split"]
    splits = typed.map({name: find_name("split", name, names) for name in typed.unique()})
    chosen = [find_name("split", only, names)] if only else splits.unique()
    return {split: replace(table, cells=table.cells[splits == split]) for split in chosen}
