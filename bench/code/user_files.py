"""Finds the files that a plugin is made of: itself, and every module it imports that is not an installed library."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from bench.code.syntax import Source

LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
NEVER_THE_USERS = {"__main__", "bench", "numpy", "ray", "torch", "transformers", *sys.stdlib_module_names}
"""Also where one of them is installed from a checkout."""


def is_users(module: str, path: Path, own_package: str | None) -> bool:
    top = module.partition(".")[0]
    in_library = not LIBRARY_FOLDERS.isdisjoint(path.parts)
    return path.suffix == ".py" and top not in NEVER_THE_USERS and (top == own_package or not in_library)


def source_of(module: str, path: Path) -> Source:
    return Source(path.read_bytes(), module if path.name == "__init__.py" else module.rpartition(".")[0])


def imported_files(
    names: Iterable[str], folders: Sequence[Path], own_package: str | None, loaded: Mapping[str, Path]
) -> dict[str, Path]:
    """The user's modules among `names`, and all that those import in turn, even inside a function. Nothing is run.

    Modules are looked for among the `loaded` ones, then on the usual path, and then in `folders`.
    """
    found: dict[str, Path] = {}
    waiting, seen = list(names), set()
    while waiting:
        if (name := waiting.pop()) in seen or not name or name.partition(".")[0] in NEVER_THE_USERS:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        path = loaded.get(name) or _locate(name, [*sys.path, *map(str, folders)])
        if path and is_users(name, path, own_package):
            found[name] = path
            waiting += source_of(name, path).imports
    return found


def _locate(name: str, search: Sequence[str]) -> Path | None:
    spec = None
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, search)) is None:
            return None
        search = [str(Path(place, part)) for place in search if Path(place, part).is_dir()]
    return Path(spec.origin) if spec and spec.origin else None
