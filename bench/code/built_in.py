"""Finds edits to the package's own code, for the keys of results.

`known.json` holds the digest of each module as it was last checked against the pinned losses. A module with that digest
adds nothing to any key, which is why an upgrade that leaves the numbers alone retrains nothing. Any other does.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from bench.code.syntax import Source
from bench.errors import UsageError
from bench.hashing import key_of

KNOWN_FILE = Path(__file__).with_name("known.json")
METHODS, ENGINE, PUBLIC = "bench.methods", "bench.engine", "bench.extend"
TRAINING = ("bench.jobs", "bench.planning.inputs", "bench.spec.recipe")
"""With the engine, these decide the numbers of every stage."""
SCORING = (
    "bench.planning.tuning",
    "bench.recording.runs",
    "bench.results.auroc",
    "bench.results.groups",
    "bench.results.metrics",
    "bench.results.scoring",
)
"""These turn stages into records. After an edit the records are made again, which needs no training."""


def _read_sources() -> Iterator[tuple[str, Source]]:
    for package in (METHODS, ENGINE):
        for path in (folder := _folder(package)).rglob("*.py"):
            parts = path.relative_to(folder).with_suffix("").parts
            yield (
                ".".join([package, *parts]).removesuffix(".__init__"),
                Source(path.read_bytes(), ".".join([package, *parts[:-1]])),
            )
    for module in (*TRAINING, *SCORING, PUBLIC):
        package, _, name = module.rpartition(".")
        yield module, Source((_folder(package) / f"{name}.py").read_bytes(), package)


def _folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent


SOURCES = dict(sorted(_read_sources()))
"""Read at once: a later edit does not reach the code that this process has loaded, so it must not reach its keys."""
KNOWN: dict[str, str] = json.loads(KNOWN_FILE.read_bytes())["digests"]
LIVE: dict[type, str | UsageError] = {}
"""For one command: the hash of each class that the calling program defined, or why it has none."""


def digests() -> dict[str, str]:
    return {module: source.digest for module, source in SOURCES.items()}


def edits_to(modules: Iterable[str]) -> list[str]:
    """A hash of the edits to these modules and to the method code that they import. Empty if there is no edit."""
    found, waiting = set(), [module for module in modules if module in SOURCES]
    while waiting:
        if (module := waiting.pop()) not in found:
            found.add(module)
            waiting += [
                name for name in SOURCES[module].imports if name.startswith((METHODS, PUBLIC)) and name in SOURCES
            ]
    edited = {module: SOURCES[module].digest for module in found if SOURCES[module].digest != KNOWN.get(module)}
    return [key_of(edited)] if edited else []


@cache
def training_edits() -> list[str]:
    return edits_to([*TRAINING, *(module for module in SOURCES if module.startswith(ENGINE))])


@cache
def scoring_edits() -> list[str]:
    return edits_to(SCORING)


def class_edits(kind: type) -> list[str]:
    """To the modules of a method, a stage or an objective, and of the classes that it inherits from."""
    live = [LIVE[base] for base in kind.__mro__ if base in LIVE]
    if problem := next((own for own in live if isinstance(own, UsageError)), None):
        raise problem
    modules = (
        *(base.__module__ for base in kind.__mro__ if base.__module__.startswith(METHODS)),
        *[PUBLIC] * bool(live),
    )
    return [*_cached_edits(modules), *map(str, live)]


_cached_edits = cache(edits_to)


def is_live(kind: type) -> bool:
    return any(base in LIVE for base in kind.__mro__)


def describe(value: object) -> object:
    """A stage as JSON data, for hashing. Unset fields are left out, so a new optional field changes no key."""
    if is_dataclass(value):
        settings = {field.name: describe(getattr(value, field.name)) for field in fields(value)}
        kind = [type(value).__name__, getattr(value, "version", 1), *class_edits(type(value))]
        return [kind, {name: setting for name, setting in settings.items() if setting is not None}]
    return [describe(item) for item in value] if isinstance(value, tuple) else value
