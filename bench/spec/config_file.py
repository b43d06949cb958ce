"""A `RunSpec` as a TOML file: what `bench run --config` reads, and what every run folder holds."""

import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import tomli_w

from bench.atomic import write_atomically
from bench.errors import UsageError, unknown
from bench.spec import values
from bench.spec.recipe import MACHINE_KEYS, RECIPE_KEYS
from bench.spec.run import RunSpec, flag_of

CONFIG_FORMAT = 1
FOLDER_CONFIG = "run.toml"
HEADER = "# Written by `bench run`. Pass this file to --config to repeat the run. Paths are relative to it.\n"
OPTIONS = {item.name: item for item in fields(RunSpec) if item.name != "config"}
TABLES = [name for name, item in OPTIONS.items() if item.metadata["read"] is values.as_assignments]


def with_config(**options: Any) -> RunSpec:
    """The spec of these options, laid over those of the file that `config` names. `set` and `search` add to its own."""
    given = {name: value for name, value in options.items() if value is not None}
    if not (config := given.pop("config", None)):
        return RunSpec(**given)
    stored = _read(values.as_path("--config", config))
    for name in TABLES:
        given[name] = {**stored.get(name, {}), **values.as_assignments(flag_of(name), given.get(name, {}))}
    if given.get("address") or given.get("workers"):
        stored.pop("local", None)
    if given.get("local"):
        stored = {name: value for name, value in stored.items() if name not in ("address", "workers")}
    return RunSpec(**stored | given)


def save_config(spec: RunSpec, folder: Path, here: Path) -> bool:
    """The spec's paths are relative to `here`. Returns False if the folder has a user's own file of that name."""
    path = folder / FOLDER_CONFIG
    options = _stored_form(replace(spec, out=folder), here, folder)
    if path.exists():
        if not path.read_bytes().startswith(HEADER.strip().encode()):
            return False
        with suppress(ValueError, TypeError, AttributeError):  # a file that was edited into another form is replaced
            options = _joined(tomllib.loads(path.read_text(encoding="utf-8")), options)
    write_atomically(path, (HEADER + tomli_w.dumps(options)).encode())
    return True


def _read(path: Path) -> dict[str, Any]:
    try:
        options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        hint = " For a tuning.json, use --configs." * (path.suffix == ".json")
        raise UsageError(f"cannot read {path} as TOML in UTF-8 ({error}).{hint}") from error
    if options.pop("version", CONFIG_FORMAT) != CONFIG_FORMAT:
        raise UsageError(
            f"{path} is not of version {CONFIG_FORMAT}, so it is from a newer release. Upgrade shortcut-bench."
        )
    options = {name.casefold().replace("-", "_"): value for name, value in options.items()}
    for name in options.keys() - OPTIONS.keys():
        if name in RECIPE_KEYS | MACHINE_KEYS:
            raise UsageError(f"{path}: put `{name}` under [set].")
        raise UsageError(f"{path}: {unknown('option', name, OPTIONS)}")
    options |= {name: dict(_dotted(options[name])) for name in TABLES if isinstance(options.get(name), dict)}
    options = {name: OPTIONS[name].metadata["read"](f"{path}: {name}", value) for name, value in options.items()}
    return _with_paths(options, path.parent, os.path.normpath)


def _dotted(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads `mos.experts = 5` as a table inside a table."""
    for key, value in table.items():
        yield from (
            ((f"{key}.{inner}", own) for inner, own in value.items()) if isinstance(value, dict) else [(key, value)]
        )


def _with_paths(options: Mapping[str, Any], base: Path, rewrite: Callable[[Path], str]) -> dict[str, Any]:
    """Every option that is a path, taken from `base` and rewritten. A task or a model may be a name instead."""

    def moved(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return [moved(name, each) for each in value]
        if name == "tasks":
            task, setting = values.split_task_word(value)
            return rewrite(base / Path(task).expanduser()) + setting if task.casefold().endswith(".toml") else value
        place = base / Path(value).expanduser() if isinstance(value, str | Path) else None
        return rewrite(place) if place and (isinstance(value, Path) or (name == "model" and place.is_dir())) else value

    return {name: moved(name, value) for name, value in options.items()}


def _stored_form(spec: RunSpec, here: Path, folder: Path) -> dict[str, Any]:
    names = ["methods", "tasks", *(item.name for item in spec.given("protocol", "results", "machine"))]
    options = _with_paths(
        {name: getattr(spec, name) for name in names}, here, lambda place: os.path.relpath(place.resolve(), folder)
    )
    tables = {name: {key: _plain(text) for key, text in options[name].items()} for name in TABLES if name in options}
    return {"version": CONFIG_FORMAT} | options | tables


def _plain(text: str) -> str | int | float:
    """A number, where that reads back as the same text."""
    for kind in (int, float):
        try:
            if str(number := kind(text)) == text:
                return number
        except ValueError:
            continue
    return text


def _joined(old: Mapping[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """A command that only adds methods, tasks or seeds to the folder extends its file. Any other replaces it."""
    lists = [name for name in ("methods", "tasks") if isinstance(old.get(name), list)]
    differing = {name for name in old.keys() | new.keys() if _decisive(old, name) != _decisive(new, name)}
    within_old = all(set(new[name]) <= set(old[name]) for name in lists) and new["seeds"] <= old.get("seeds", 0)
    if not differing <= {*lists, "seeds"} or (len(differing) > 1 and not within_old):
        return new
    seeds = max(new["seeds"], old.get("seeds", 0))
    return new | {name: list(dict.fromkeys([*old[name], *new[name]])) for name in lists} | {"seeds": seeds}


def _decisive(options: Mapping[str, Any], name: str) -> object:
    """An option's value, without what concerns only the machine."""
    if name == "set":
        return {key: value for key, value in options.get(name, {}).items() if key.casefold() not in MACHINE_KEYS}
    return None if name in OPTIONS and OPTIONS[name].metadata["scope"] == "machine" else options.get(name)
