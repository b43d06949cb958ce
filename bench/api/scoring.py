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
from bench.recording.answer_keys import AnswerKey, as_in_the_folder, with_the_folders_holdout
from bench.recording.example_tables import describe_examples
from bench.recording.outside import Warn, aligned, read_predictions
from bench.results import sources
from bench.results.class_order import better_order
from bench.results.external import OutsideSeed, OutsideSplit, add_external, check_external
from bench.results.folder import DAMAGED, MANIFEST, DamagedFile, RunFolder
from bench.results.records import ID_SPLIT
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
    replace: bool = False
    trust_labels: bool = False


def load_named_task(names: Sequence[str], chosen: str | None, data: Path | None) -> Task:
    tasks = {own.name: own for own in find_tasks(names)}
    warn_about(task := tasks[find_task(tasks, chosen)].load(data))
    return task


def submit(root: Path, submission: Submission, task: Task | None) -> pd.DataFrame:
    """Without `task`, the examples are those that the folder already describes."""
    if not (root / MANIFEST).exists():  # the lock makes the folder, which bad input should not leave behind
        _checked(root, submission, task, lambda _: None)
    with exclusive(Store(root)):
        seed, task = _checked(root, submission, task, warn)
        check_external(root, seed, lambda _: None)
        if task:
            describe_examples(task, root)
        record = add_external(root, seed, warn)
        save_leaderboard(root)
    place = {"method": record.method, "task": record.task, "seed": record.seed}
    return pd.DataFrame(
        [
            {**place, "split": split, "accuracy": record.scores[split].accuracy, "n": record.scores[split].n}
            for split in seed.splits
        ]
    )


def held_by(root: Path) -> Results:
    """What a folder holds that predictions are to be added to. A manifest of outside models alone is mended."""
    if not (root / MANIFEST).exists():
        return Results([])
    try:
        return sources.from_folder(root, mending=True)
    except DamagedFile:
        folder = RunFolder(root)
        if not all(record.external for record in map(folder.whole_record, folder.record_names()) if record):
            raise
    warn(f"{root / MANIFEST} is damaged. It is made again, from the latest record of each seed.")
    folder.save_manifest(folder.entries())
    return sources.from_folder(root, mending=True)


def _checked(root: Path, submission: Submission, task: Task | None, warn: Warn) -> tuple[OutsideSeed, Task | None]:
    """All that is to be stored, and the task on the rows that the folder's results are of."""
    if not (task or (root / MANIFEST).exists()):
        raise UsageError(f"{root} is not a run folder: it has no {MANIFEST}. {GIVE_TASKS}")
    results = held_by(root)
    name = task.name if task else find_task((own.task for own in results.records), submission.task, GIVE_TASKS)
    records = [record for record in results.records if record.task == name]
    if task:
        task = as_in_the_folder(with_the_folders_holdout(task, records, warn), records, USE_THE_FOLDERS)
        key = AnswerKey.of_task(task)
    else:
        key = AnswerKey.of_record(root, max(records, key=lambda record: (not record.external, len(record.data))))
    method, table = free_name(results, submission.method), read_predictions(submission.file, key)
    splits = {
        name: aligned(rows, key, name, warn) for name, rows in _by_split(table, key.splits, submission.split).items()
    }
    if ID_SPLIT in splits and not submission.trust_labels:
        _check_class_order(submission.file, key.task.classes, splits[ID_SPLIT])
    seed = OutsideSeed(key.task, method, submission.seed, splits, submission.file.name)
    if submission.replace:
        # A file for the whole seed must not leave the splits that it lacks to the earlier model.
        seed = replace(seed, replaces="its splits" if submission.split else "the seed")
    return seed, task


def _check_class_order(file: Path, classes: Sequence[str], dev: OutsideSplit) -> None:
    if better := better_order(dev.answers.predicted, dev.answers.gold, len(classes)):
        raise UsageError(
            f"{file}: {better.finding}. Its classes were read as {', '.join(classes)}, and seem to be "
            f"{', '.join(classes[place] for place in better.meant)}. Check that against the model, and name its "
            "answers or columns by the right classes. If they are right, add --trust-labels."
        )


def free_name(results: Results, typed: str) -> str:
    taken = {fold_name(name) for record in results.trained for name in (record.method, *record.aliases)}
    taken |= {fold_name(entry.method) for entry in results.unfinished if entry.problem != DAMAGED}
    if not typed.strip() or "," in typed or fold_name(typed) in taken:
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
