"""Makes names safe: a user's as part of a file's name, and a path as part of what is shared with others."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

FOLDERS = re.compile(r"""(?<![^\s'"`=(\[,])/(?:[^/\s'"`]+(?: [^/\s'"`]+){0,2}/)+(?=[^/\s])""")
"""All but the last part of an absolute path. A folder's name may be up to three words."""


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
