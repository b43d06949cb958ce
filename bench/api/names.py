"""Matches the names that a user typed with task files, or with what a run folder holds."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.console import say, warn
from bench.errors import UsageError, unknown
from bench.results.sources import fold_name
from bench.spec.values import as_number, split_task_word
from bench.tasks import Task, builtin_tasks, load_task, read_task_file
from bench.tasks.generated import GENERATED, GeneratedTask
from bench.tasks.loading import name_under_skew
from bench.tasks.taskfile import LEAST_SKEW


@dataclass(frozen=True)
class TaskName:
    """What one word of `--tasks` stands for."""

    path: Path | GeneratedTask
    skew: float | None = None

    @property
    def name(self) -> str:
        own = self.path.name if isinstance(self.path, GeneratedTask) else read_task_file(self.path).name
        return name_under_skew(own, self.skew)

    def load(self, data: Path | None) -> Task:
        return load_task(self.path, data, self.skew)


def find_tasks(words: Sequence[str]) -> dict[TaskName, str]:
    """Each task, with the word that it was asked for by."""
    builtin: dict[str, Path | GeneratedTask] = {**builtin_tasks(), **GENERATED}
    found = {}
    for word in words:
        name, setting = split_task_word(word)
        if name.casefold() not in builtin and not name.casefold().endswith(".toml"):
            own = "A task of your own is named by its .toml file, or comes from a --plugin."
            raise UsageError(f"{unknown('task', name, builtin)} {own}")
        found[TaskName(builtin.get(name.casefold(), Path(name).expanduser()), _skew(word, setting))] = word
    return found


def _skew(word: str, setting: str) -> float | None:
    if not setting:
        return None
    key, _, text = setting.removeprefix(":").partition("=")
    if key.strip().casefold() != "skew":
        raise UsageError(f"--tasks {word}: a task takes only a skew, as in cebab:skew=0.9.")
    if not LEAST_SKEW <= (skew := as_number(f"--tasks {word}", text)) <= 1:
        raise UsageError(f"--tasks {word}: a skew is a share of the rows. Give one from {LEAST_SKEW} to 1.")
    return skew


def warn_about(task: Task) -> None:
    for warning in task.warnings:
        warn(warning)


def say_what_the_cap_keeps(task: Task, max_eval: int | None) -> None:
    for split in task.scored:
        if max_eval and len(split) > max_eval:
            say(
                f"{task.name} {split.name} keeps {len(split):,} rows: max_eval={max_eval} would leave out a label, or "
                "leave a group too few examples to measure."
            )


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
