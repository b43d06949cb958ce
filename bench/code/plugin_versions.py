"""Gives a plugin's classes the `version` that their keys hash, and keeps a run folder's table of those versions.

A version is the hash of the plugin's files, byte for byte, as they were when the folder first met that code.
Release 0.2 named its results so, and they stay valid. The table leads from what the code does to that version, so a
later change to comments finds the same results.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench.atomic import write_atomically
from bench.code import built_in
from bench.code.syntax import Source
from bench.errors import UsageError
from bench.hashing import key_of

VERSIONS_FILE = "plugins.json"
VERSIONS_FORMAT = 1


@dataclass(frozen=True, eq=False)
class PluginCode:
    sources: Mapping[str, Source]
    """By module. A plugin's own file has the empty name, so that it can be renamed."""
    kinds: Mapping[type, Source]
    """Its methods, objectives and stages, each with the file that defines it."""
    bytes_digest: str
    data: tuple[str, ...] = ()
    """The checksums of its data files."""

    @cached_property
    def digest(self) -> str:
        return key_of({module: source.digest for module, source in self.sources.items()}, *self.data)

    @cached_property
    def built_in_edits(self) -> list[str]:
        return built_in.edits_to(name for source in self.sources.values() for name in source.imports)


def assign_versions(plugins: Sequence[PluginCode], folder: Path) -> dict[str, str]:
    """Returns the folder's table with these plugins in it, for `save_versions`."""
    stored = _read(folder / VERSIONS_FILE)
    # Two files could swap their contents, and leave the hash of the bytes as it was.
    first = {own.digest: own.digest if own.bytes_digest in stored.values() else own.bytes_digest for own in plugins}
    table = first | stored
    namesakes = Counter(kind.__name__ for kind in {kind for plugin in plugins for kind in plugin.kinds})
    for plugin in plugins:
        for kind, source in plugin.kinds.items():
            # Keys hold a class's name and version, and plugins in one folder start with the same version.
            extras = [*plugin.built_in_edits, *[source.digest] * (namesakes[kind.__name__] > 1)]
            version = key_of(table[plugin.digest], extras) if extras else table[plugin.digest]
            setattr(kind, "version", int(version, 16))  # noqa: B010, as mypy knows no common base that has it
    return table


def save_versions(table: Mapping[str, str], folder: Path) -> None:
    if table:
        content = {"version": VERSIONS_FORMAT, "plugins": _read(folder / VERSIONS_FILE) | dict(table)}
        write_atomically(folder / VERSIONS_FILE, json.dumps(content, indent=1).encode())


def _read(path: Path) -> dict[str, str]:
    """A damaged table counts as an empty one: at worst a plugin is trained again."""
    try:
        content = json.loads(path.read_bytes())
        newer, table = content["version"] > VERSIONS_FORMAT, dict(content["plugins"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    if newer:
        raise UsageError(f"{path} is from a newer release. Upgrade shortcut-bench.")
    return table
