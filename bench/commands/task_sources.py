"""Where the tasks of a run folder came from, so that a later command can read them without being told again."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench.config.run_file import way_from
from bench.config.values import split_task_word
from bench.core.atomic import write_atomically
from bench.core.errors import ResultsError

TASK_SOURCES, FORMAT = "task_sources.json", 1


def remember_tasks(root: Path, words: Mapping[str, str], data: Path | None) -> None:
    """`words` holds what --tasks called each task, by its name."""
    tasks = _stored(root)
    for name, word in words.items():
        file, setting = split_task_word(word)
        whole = way_from(root.resolve(), Path(file).expanduser()) + setting if _is_a_file(file) else word
        tasks[name] = {"task": whole, "data": way_from(root.resolve(), data) if data else ""}
    write_atomically(root / TASK_SOURCES, json.dumps({"version": FORMAT, "tasks": tasks}, indent=1).encode())


def recall_task(root: Path, name: str) -> tuple[str, Path | None]:
    """Its word for --tasks, and its --data. Without a note of them, its name may be that of a built-in task."""
    found = _stored(root).get(name, {})
    file, setting = split_task_word(word := found.get("task", name))
    data = _place(root, found["data"]) if found.get("data") else None
    return (f"{_place(root, file)}{setting}" if _is_a_file(file) else word), data


def _is_a_file(word: str) -> bool:
    return word.casefold().endswith(".toml")


def _place(root: Path, way: str) -> Path:
    return (root / Path(way).expanduser()).resolve()


def _stored(root: Path) -> dict[str, dict[str, str]]:
    content: dict[str, Any] = {"version": FORMAT, "tasks": {}}
    with suppress(OSError, ValueError, TypeError):  # the file only saves typing
        content |= json.loads((root / TASK_SOURCES).read_bytes())
    if content["version"] != FORMAT:
        raise ResultsError(f"{root / TASK_SOURCES} is from a newer release. Upgrade shortcut-bench.")
    return dict(content["tasks"])
