"""Resolves `--tasks` and `--data`."""

from collections.abc import Sequence
from pathlib import Path

from bench.console import say
from bench.errors import UsageError, unknown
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
