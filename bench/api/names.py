"""Matches the names that a user typed with task files, or with what a run folder holds."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bench.console import warn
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
        warn(warning)


def known_name(typed: str, names: Mapping[str, str]) -> str | None:
    """`names` is by folded name. A variant matches in any spelling of its numbers and order of its settings."""
    if (folded := fold_name(typed)) in names:
        return names[folded]
    return next((name for own, name in names.items() if _as_variant(own) == _as_variant(folded)), None)


def find_name(kind: str, typed: str, names: Mapping[str, str]) -> str:
    if (name := known_name(typed, names)) is None:
        raise unknown(kind, typed, names.values())
    return name


def _as_variant(name: str) -> tuple[str, dict[str, str | float]]:
    method, *assignments = name.split(":")
    settings: dict[str, str | float] = {}
    for key, _, text in (assignment.partition("=") for assignment in assignments):
        settings[key] = text
        with suppress(ValueError):
            settings[key] = float(text)
    return method, settings


def find_task(
    tasks_held: Iterable[str], name: str | None, remedy: str = "Finish a `bench run` on the task first."
) -> str:
    tasks = {fold_name(task): task for task in tasks_held}
    if not tasks:
        raise UsageError(f"this folder has no finished run. {remedy}")
    if name is None and len(tasks) > 1:
        raise UsageError(f"there are several tasks. Give --task one of {', '.join(tasks.values())}.")
    return find_name("task", name or next(iter(tasks)), tasks)
