"""Matches the names that a user typed with task files, or with what a run folder holds."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bench.console import say
from bench.errors import UsageError, unknown
from bench.results.sources import fold_name
from bench.tasks import Task, builtin_tasks


def find_task_files(names: Sequence[str]) -> dict[Path, str]:
    """Each task file, with the name that it was asked for by."""
    builtin = builtin_tasks()
    files = {}
    for name in names:
        if name.casefold() in builtin:
            files[builtin[name.casefold()]] = name
        elif name.casefold().endswith(".toml"):
            files[Path(name).expanduser()] = name
        else:
            raise UsageError(f"{unknown('task', name, builtin)} A task of your own is named by its .toml file.")
    return files


def warn_about(task: Task) -> None:
    for warning in task.warnings:
        say(f"warning: {warning}")


def find_name(kind: str, name: str, names: Mapping[str, str]) -> str:
    if fold_name(name) not in names:
        raise unknown(kind, name, names.values())
    return names[fold_name(name)]


def find_task(
    tasks_held: Iterable[str], name: str | None, remedy: str = "Finish a `bench run` on the task first."
) -> str:
    tasks = {fold_name(task): task for task in tasks_held}
    if not tasks:
        raise UsageError(f"this folder has no finished run. {remedy}")
    if name is None and len(tasks) > 1:
        raise UsageError(f"there are several tasks. Give --task one of {', '.join(tasks.values())}.")
    return find_name("task", name or next(iter(tasks)), tasks)
