"""The names that all layers share, and how a user's name is matched, or made safe for a file, a cell or sharing."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from bench.core.errors import UsageError, unknown

FOLDERS = re.compile(r"""(?<![^\s'"`=(\[,])/(?:[^/\s'"`]+(?: [^/\s'"`]+){0,2}/)+(?=[^/\s])""")
"""All but the last part of an absolute path. A folder's name may be up to three words."""
ID_SPLIT = "dev"
ATTRIBUTE, SUBGROUP = "attribute", "subgroup:"
SMALL_GROUP = 30
"""With fewer examples, a group's accuracy has a standard error of up to 9 points or more."""
PAIR = "pair"
SLICE = "slice:"
EDITED = f"{SLICE}edited"
"""Says which rows an edit changed, if it left some as they were."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def slug(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII)[:40]


def shareable_name(name: str) -> str:
    """A model's name. Of a path that leads outside the working folder, and so may name the user, only the end."""
    path = PurePath(name)
    return path.name if path.is_absolute() or ".." in path.parts else name


def shareable_path(path: Path) -> str:
    """For a command that others read. It works as before from the working folder, or from the user's home."""
    here, home = Path.cwd(), Path.home()
    if not path.is_absolute() and home.name not in path.parts:
        return str(path)
    path = path.resolve()
    if path.is_relative_to(here) and here not in home.parents:
        return str(path.relative_to(here))
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) and home.name else path.name


def without_folders(text: str) -> str:
    """For free text, such as an exception's message."""
    return FOLDERS.sub("", text)


def shareable_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: without_folders(value) if isinstance(value, str) else value for name, value in settings.items()}


def fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def as_text(cell: Any) -> Any:
    """Puts a quote before text that a spreadsheet would run as a formula. `as_typed` takes it away again."""
    return f"'{cell}" if isinstance(cell, str) and _is_guarded(cell) else cell


def as_typed(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_guarded(cell[1:]) else cell


def _is_guarded(text: str) -> bool:
    """A negative whole number is safe, and is a common label. Text that looks guarded gets a second quote."""
    return text.lstrip("'").startswith(FORMULA_STARTS) and not text.removeprefix("-").isdecimal()


def known_name(typed: str, names: Mapping[str, str]) -> str | None:
    """`names` is by folded name. A variant matches in any spelling of its numbers and order of its settings."""
    if (folded := fold_name(typed)) in names:
        return names[folded]
    return next((name for known, name in names.items() if _as_variant(known) == _as_variant(folded)), None)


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
