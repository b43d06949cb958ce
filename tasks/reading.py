"""Reads a task file, with what it extends, and knows the built-in ones."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bench.tasks import limits
from bench.tasks.errors import TaskError
from bench.tasks.taskfile import Cue, Official, OodFile, TaskFile

MERGED = ("recipe", "computed")
"""The tables, beside `ood`, that a file adds to when it extends a task."""


def builtin_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def read_task_file(path: Path, changes: Mapping[str, Any] | None = None) -> TaskFile:
    try:
        return checked_task_file(path, _content(path) | dict(changes or {}))
    except OSError as error:
        raise TaskError(f"{path}: cannot read this task file ({error.strerror}). Check the path.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TaskError(f"{path}: not valid TOML in UTF-8: {error}. Correct the file.") from error
    except RecursionError as error:
        raise limits.too_deep(path) from error


def checked_task_file(path: Path, content: Mapping[str, Any]) -> TaskFile:
    try:
        return TaskFile.model_validate(content)
    except ValidationError as error:
        problems = "; ".join(_explain(problem["type"], problem["loc"], problem["msg"]) for problem in error.errors())
        raise TaskError(f"{path}: {problems}.") from error


def _content(path: Path) -> dict[str, Any]:
    """With `extends`, a built-in task's keys fill in for the file's own, and its test sets come first."""
    content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if "dataset" in content:
        content.setdefault("train", {"split": "train"})
    if (name := content.pop("extends", None)) is None:
        return content
    if str(name).casefold() not in builtin_tasks():
        raise TaskError(f"{path}: `extends` names {name!r}. Choose from: {', '.join(builtin_tasks())}.")
    base, own = _content(builtin_tasks()[name.casefold()]), content.get("ood", {})
    if isinstance(own, dict):
        own = {split: file for split, file in (base.get("ood", {}) | own).items() if file is not False}
    tables = {key: base[key] | content[key] for key in MERGED if isinstance(content.get(key), dict) and key in base}
    return base | content | tables | {"extends": base["name"], "ood": own}


def _explain(kind: str, location: tuple[int | str, ...], message: str) -> str:
    key = ".".join(map(str, location))
    if kind == "extra_forbidden":
        valid = [*TaskFile.model_fields, *OodFile.model_fields, *Official.model_fields, *Cue.model_fields]
        if key in ("max_length", "epochs", "lr", "batch_size"):
            return f"unknown key `{key}` (put it under [recipe])"
        near = [name for name in difflib.get_close_matches(str(location[-1]).lower(), valid, 1) if name != location[-1]]
        return f"unknown key `{key}`" + (f" (did you mean `{near[0]}`?)" if near else " (remove it)")
    if kind == "missing":
        return f"the key `{key}` is missing (add it)"
    message = message.removeprefix("Value error, ")
    return f"`{key}`: {message}" if key else message
