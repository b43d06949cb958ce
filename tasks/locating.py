"""Finds each split's table: at its own path, in a hub dataset, under --data, or by download."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bench.tasks import download, toy
from bench.tasks.errors import DataMissing, TaskError
from bench.tasks.hub import read_hub_split
from bench.tasks.ragged import mended
from bench.tasks.reading import builtin_tasks, read_task_file
from bench.tasks.tables import FORMATS, OTHER_FORMATS, Table, pick_columns, read_table
from bench.tasks.taskfile import Layout, OodFile, TaskFile

PARTNERS = {"train": "dev", "dev": "train"}
Frames = Mapping[str, pd.DataFrame]
"""The splits that a plugin has generated."""


class Locator:
    def __init__(
        self,
        path: Path,
        spec: TaskFile,
        frames: Frames,
        data_dir: Path | None,
        warn: Callable[[str], None],
        *,
        with_others: bool,
    ) -> None:
        self._frames, self._with_others = frames, with_others
        self._path, self._spec, self._data_dir, self._warn = path, spec, data_dir, warn
        if data_dir and not data_dir.is_dir() and any(split.official for split in spec.splits.values()):
            raise TaskError(f"--data {data_dir} is not a folder. Correct it, or leave it out to download the data.")

    def table(self, name: str) -> Table | None:
        """None for a split that the task can do without."""
        try:
            return self._table(name)
        except DataMissing as problem:
            split = self._spec.splits[name]
            # A folder in another project's layout is used as it is, and none of those holds every test set.
            foreign = (found := self._under_data("train")) and found[1] and split.path is None
            if not (isinstance(split, OodFile) and (split.optional or foreign)):
                raise
            self._warn(f"{problem} Its column stays empty until a run finds the file.")
            return None

    def _table(self, name: str) -> Table | None:
        spec, split = self._spec, self._spec.splits[name]
        if split.path is not None:
            file = self._path.parent / Path(split.path).expanduser()
            if file.is_file():
                return self._read(name, file)
            raise DataMissing(f"{file}: no such file. Put the {name} split there, or correct {self._path}.")
        if name in self._frames:
            place, columns = Path(f"{spec.name} {name}"), spec.columns(name)
            return pick_columns(
                place, self._frames[name], *columns, sha256="", unit="row", with_others=self._with_others
            )
        if self._frames and name == "dev":
            return None
        if split.split is not None:
            named = [spec.label_of(name), *filter(None, [spec.attribute_of(name)])]
            spellings = [own for column in named for own in (column, *spec.aliases.get(column, []))]
            place, frame = read_hub_split(spec, split, self._path.parent, spellings)
            return pick_columns(
                place,
                frame,
                *spec.columns(name),
                sha256="hub",
                unit="row",
                join=split.join,
                with_others=self._with_others,
            )
        if spec.generator:
            if name not in toy.SPLITS or not set(spec.columns(name)[0]) <= set((cells := toy.generate(name)).columns):
                raise TaskError(f"{self._path}: the generator cannot make split {name!r} as described. Give it a path.")
            return Table(Path("generated"), cells, sha256="", unit="row")
        if found := self._under_data(name):
            return self._read(name, *found)
        return None if name == "dev" and "dev" not in spec.model_fields_set else self._downloaded(name)

    def _read(self, name: str, file: Path, layout: Layout | None = None) -> Table:
        split, positions = self._spec.splits[name], layout.positions if layout else None
        encoding, columns = split.encoding or self._spec.encoding, self._spec.columns(name)
        mend = partial(mended, file, layout, self._warn) if layout and layout.ragged else str
        options: dict[str, Any] = {"member": split.member, "join": split.join, "with_others": self._with_others}
        return read_table(file, *columns, positions, encoding, mend=mend, **options)

    def _under_data(self, name: str) -> tuple[Path, Layout | None] | None:
        """The task's own folder comes first, then that of the task it extends. Names match in any letter case."""
        if self._data_dir is None:
            return None
        own = _in_folder(self._data_dir, self._spec.name, name)
        # Train and dev must come from one source, as copies of a dataset divide its rows differently.
        has_own_partner = name in PARTNERS and _in_folder(self._data_dir, self._spec.name, PARTNERS[name])
        if not own and not has_own_partner and self._spec.extends and not self._replaces(name):
            own = _in_folder(self._data_dir, self._spec.extends, name)
        if len(own) > 1:
            raise TaskError(f"{' and '.join(map(str, own))} could each be the {name} split. Keep one of them.")
        official = self._spec.splits[name].official
        others = [
            (file, at) for at in (official.layouts if official else []) for file in _find(self._data_dir, at.path)
        ]
        return (own[0], dict(others).get(own[0])) if own else next(iter(others), None)

    def _replaces(self, name: str) -> bool:
        """Whether the split has another source than that of the task it extends, whose file must not stand in."""
        base = builtin_tasks().get(self._spec.extends or "")
        theirs = read_task_file(base).splits.get(name) if base else None
        ours = self._spec.splits[name].official
        return bool(ours and ours.url and theirs and theirs.official and ours.url != theirs.official.url)

    def _downloaded(self, name: str) -> Table:
        spec, official = self._spec, self._spec.splits[name].official
        target = (self._data_dir or Path("DIR")) / spec.name / name
        remedy = f"{target}.{FORMATS[0]} (or .{', .'.join(FORMATS[1:])}, gzipped or not)"
        remedy += "." if self._data_dir else " and pass --data DIR."
        problem = f"no file for the {name} split of {spec.name}. Save it as {remedy}"
        if official is None or official.url is None:
            raise DataMissing(problem + (f" Source: {official.source}" if official else ""))
        # Copies of QQP split the pairs differently, so one's dev rows are in another's train.
        if name in PARTNERS and (found := self._under_data(PARTNERS[name])):
            raise TaskError(f"{problem} It is not downloaded, as it must come from the same source as {found[0]}.")
        split = spec.splits[name]
        read = partial(self._read, name)
        try:
            return read(download.fetch(official, f"{spec.name} {name}", read))
        except download.DownloadFailed as error:
            if official.bundle:
                raise DataMissing(
                    f"cannot download the {name} split of {spec.name} ({error}). Where Google Drive can be reached, "
                    f"run `gdown --folder {official.bundle} -O dataset`, and then pass --data dataset. "
                    + official.source
                ) from error
            file = f"{target}{download.cached_path(official).suffix.replace('.txt', '.tsv')}"
            if (split.member or split.keep) and official.layouts:  # one file holds several splits
                file = str(target.parents[1] / official.layouts[0].path)
            raise DataMissing(
                f"cannot download the {name} split of {spec.name} ({error}). Fetch {official.url} elsewhere, "
                f"save it as {file}"
                + ("." if self._data_dir else " and pass --data DIR.")
                + f" {official.source}".rstrip()
            ) from error


def _in_folder(root: Path, task: str, split: str) -> list[Path]:
    usual, other = (
        [file for kind in kinds for file in _find(root, f"{task}/{split}.{kind}")] for kinds in (FORMATS, OTHER_FORMATS)
    )
    return usual or other


def _find(root: Path, relative: str) -> list[Path]:
    found = [root]
    for part in relative.casefold().split("/"):
        found = [path for folder in found for path in folder.glob("*") if path.name.casefold() in (part, f"{part}.gz")]
    return sorted(path for path in found if path.is_file())
