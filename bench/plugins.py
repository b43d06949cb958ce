"""Loads users' methods for the length of one command, from `--plugin` files and from entry points."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from bench.errors import UsageError
from bench.hashing import key_of, sha256_of
from bench.methods import REGISTRY, Method
from bench.methods.core.objective import Objective
from bench.methods.core.stages import Stage

ENTRY_POINTS = "shortcut_bench.methods"

LOADED: dict[str, ModuleType] = {}
"""The plugins' modules by name. They travel to Ray's workers with each job, so no node needs the files."""


@contextmanager
def loaded(files: Sequence[Path]) -> Iterator[None]:
    """Afterwards they are forgotten, so that the next command in this process reads them afresh."""
    built_in = dict(REGISTRY)
    # The classes of an earlier command's plugin linger until they are collected, under the same module name.
    load = partial(_load, earlier=set(_kinds()))
    try:
        for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
            package = entry.module.partition(".")[0]
            load(f"the installed plugin {entry.name!r}", entry.load, partial(_in_package, package))
        for file in dict.fromkeys(file.resolve() for file in files):
            if not file.is_file() or file.suffix != ".py":
                raise UsageError(f"--plugin {file} is not a Python file. Check the path.")
            load(str(file), partial(_run_file, file), partial(_beside, file.parent))
        yield
    finally:
        REGISTRY.clear()
        REGISTRY.update(built_in)
        while LOADED:
            sys.modules.pop(LOADED.popitem()[0], None)


def _load(name: str, load: Callable[[], object], is_own: Callable[[ModuleType], bool], earlier: set[type]) -> None:
    known = set(REGISTRY.values())
    before = set(sys.modules)
    try:
        with _without_bytecode():
            load()
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" in {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise UsageError(f"cannot load {name}: {type(error).__name__}{place}: {error}. Correct it.") from error
    finally:
        LOADED.update(
            {key: module for key, module in list(sys.modules.items()) if key not in before and is_own(module)}
        )
    if not set(REGISTRY.values()) - known:
        raise UsageError(f'{name} registers no method. Put @register("a_name") above a subclass of Method.')
    # An edit must never find the results of the earlier code, so the source is the version.
    own = [module for module in LOADED.values() if is_own(module)]
    version = int(key_of(sorted(sha256_of(Path(module.__file__)) for module in own if module.__file__)), 16)
    names = {module.__name__ for module in own}
    for kind in _kinds():
        if kind.__module__ in names and kind not in earlier:
            _check(kind, name)
            setattr(kind, "version", version)  # noqa: B010, as mypy knows no common base that has it


def _check(kind: type, plugin: str) -> None:
    """A setting that is no field would be missing from keys and searches, and results would be mixed up."""
    declared = {key for key, hint in vars(kind).get("__annotations__", {}).items() if "ClassVar" not in str(hint)}
    if missing := sorted(declared - {item.name for item in fields(kind)}):
        raise UsageError(
            f"{plugin}: put @dataclass(frozen=True) above {kind.__name__}, for its setting {missing[0]!r}."
        )
    plain = [item.name for item in kind.settings() if "doc" not in item.metadata] if issubclass(kind, Method) else []
    if plain:
        raise UsageError(f'{plugin}: declare {kind.__name__}.{plain[0]} as setting(DEFAULT, "what it means").')


def _kinds() -> list[type]:
    return [kind for base in (Method, Objective, Stage) for kind in _descendants(base)]


def _descendants(kind: type) -> Iterator[type]:
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield from (child, *_descendants(child))


def _run_file(file: Path) -> None:
    """Under a name of its own, as users call their files `methods.py`. It may import those beside it."""
    module = ModuleType(f"bench_plugin_{len(LOADED)}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    sys.path.append(str(file.parent))
    importlib.invalidate_caches()
    try:
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.remove(str(file.parent))


@contextmanager
def _without_bytecode() -> Iterator[None]:
    """Python would take a file that was edited within a second, and kept its size, for the cached one."""
    usual, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = usual


def _in_package(package: str, module: ModuleType) -> bool:
    return getattr(module, "__name__", "").partition(".")[0] == package


def _beside(folder: Path, module: ModuleType) -> bool:
    """Not all that lies under the folder, which may hold a virtual environment."""
    file, top = vars(module).get("__file__"), getattr(module, "__name__", "").partition(".")[0]
    return (
        isinstance(file, str)
        and top != "bench"
        and (Path(file).parent == folder or Path(file).is_relative_to(folder / top))
    )
