"""Turns a task file into checked examples. Every fault in the data is found here, before any training."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.tasks import toy
from bench.tasks.errors import TaskError
from bench.tasks.labels import LabelSpace, fold_label, infer_classes, label_space
from bench.tasks.splits import Origin, Split, Standing, Task
from bench.tasks.tables import FORMATS, Table, read_table
from bench.tasks.taskfile import Official, OodFile, TaskFile, read_task_file

BYTES_LITERAL = re.compile(r"""b'(?:[^'\\]|\\.)*'|b"(?:[^"\\]|\\.)*["]""")


def load_task(path: Path, data_dir: Path | None = None) -> Task:
    """Read every split of the task file at `path`. A split with no path of its own is looked for in `data_dir`."""
    return _Loader(path, read_task_file(path), data_dir).load()


class _Loader:
    def __init__(self, path: Path, spec: TaskFile, data_dir: Path | None) -> None:
        self.path, self.spec, self.data_dir = path, spec, data_dir
        self.warnings: list[str] = []

    def load(self) -> Task:
        tables = {name: table for name in self.spec.splits if (table := self._read(name)) is not None}
        train_labels = tables["train"].cells[self._label_column("train")].dropna()
        classes = tuple(self.spec.labels or infer_classes(train_labels[train_labels != ""]))
        splits = {name: self._build(name, table, classes) for name, table in tables.items()}
        train, dev = splits.pop("train"), splits.pop("dev")
        if len(np.unique(train.labels)) < 2:
            raise TaskError(f"{tables['train'].path}: every row has the same label. Training needs at least two.")
        absent = tuple(name for name in self.spec.ood if name not in splits)
        text = self.spec.text
        hypothesis = text.index(self.spec.hypothesis or text[-1]) if len(text) == 2 else None
        phrases = tuple(self.spec.phrases)
        return Task(self.spec.name, classes, train, dev, splits, absent, tuple(self.warnings), hypothesis, phrases)

    def _text_columns(self, name: str) -> list[str]:
        return self.spec.splits[name].text or self.spec.text

    def _label_column(self, name: str) -> str:
        return self.spec.splits[name].label or self.spec.label

    def _detail_columns(self, name: str) -> dict[str, str]:
        split = self.spec.splits[name]
        declared = {"id": split.id, "cluster": split.cluster} | {f"slice:{column}": column for column in split.slices}
        return {role: column for role, column in declared.items() if column is not None}

    def _read(self, name: str) -> Table | None:
        required = [*self._text_columns(name), self._label_column(name)]
        if self.spec.generator and self.spec.splits[name].path is None:
            if name not in toy.SPLITS or not set(required) <= set((cells := toy.generate(name)).columns):
                raise TaskError(f"{self.path}: the generator cannot make split {name!r} as described. Give it a path.")
            return Table(Path("generated"), cells, sha256="", unit="row")
        file = self._locate(name)
        if file is None:
            return None
        required_names, optional_names = (
            {column: [column, *self.spec.aliases.get(column, [])] for column in columns}
            for columns in (required, self._detail_columns(name).values())
        )
        return read_table(file, required_names, optional_names)

    def _locate(self, name: str) -> Path | None:
        split = self.spec.splits[name]
        if split.path is not None:
            file = self.path.parent / Path(split.path).expanduser()
            found = [file] if file.is_file() else []
            problem = f"{file}: no such file. Put the {name} split there, or correct its path in {self.path}."
        else:
            folder = (self.data_dir or Path("DIR")) / self.spec.name
            file_names = {f"{name}.{kind}{zipped}".casefold() for kind in FORMATS for zipped in ("", ".gz")}
            listing = sorted(folder.glob("*")) if self.data_dir else []
            found = [file for file in listing if file.name.casefold() in file_names]
            problem = (
                f"no file for the {name} split of {self.spec.name}. "
                f"Save it as {folder / name}.{FORMATS[0]} (or .{', .'.join(FORMATS[1:])}, gzipped or not)"
                + ("." if self.data_dir else " and pass --data DIR.")
            )
        if len(found) > 1:
            raise TaskError(f"{' and '.join(map(str, found))} could each be the {name} split. Keep one of them.")
        if found:
            return found[0]
        if split.official:
            problem += f" Source: {split.official.source}"
        if isinstance(split, OodFile) and split.optional:
            self.warnings.append(f"{problem} Its column stays empty until a run finds the file.")
            return None
        raise TaskError(problem)

    def _build(self, name: str, table: Table, classes: tuple[str, ...]) -> Split:
        split = self.spec.splits[name]
        try:
            merge = split.merge if isinstance(split, OodFile) else {}
            space = label_space(classes, merge, numbered=self.spec.labels is not None)
        except ValueError as error:
            raise TaskError(f"{self.path}, [ood.{name}]: {error}.") from error
        texts = pd.concat([self._texts(table, column) for column in self._text_columns(name)], axis=1)
        labels = _label_indices(table, self._label_column(name), space)
        official_rows = split.official.rows if split.official else None
        origin = Origin(
            table.path.name, len(labels), _standing(table, split.official), table.sha256 or None, official_rows
        )
        clustered_by = split.id if split.cluster_suffixes else split.cluster
        suffixes = None if clustered_by and clustered_by not in table.cells else tuple(split.cluster_suffixes)
        return Split(name, texts, labels, space, self._details(name, table), origin, suffixes)

    def _texts(self, table: Table, column: str) -> "pd.Series[str]":
        texts = table.cells[column]
        if texts.isna().any():
            raise TaskError(
                f"{table.place(texts.isna().idxmax())}: no value for {column!r}. Add one or remove the row."
            )
        empty = texts == ""
        if empty.all():
            raise TaskError(f"{table.path}: {column!r} is empty in every row. Check that it is the text column.")
        if empty.any():
            self.warnings.append(
                f"{table.place(empty.idxmax())}: {column!r} is empty ({empty.sum()} such row(s), used as they are)."
            )
        return texts.map(_unwrap_bytes_literal)

    def _details(self, name: str, table: Table) -> pd.DataFrame:
        details = pd.DataFrame({"id": np.arange(len(table.cells)).astype(str)}, index=table.cells.index)
        for role, column in self._detail_columns(name).items():
            if column in table.cells:
                details[role] = table.cells[column].fillna("")
            else:
                self.warnings.append(f"{table.path}: no column {column!r}, so stored predictions will not carry it.")
        repeated = details["id"][details["id"].duplicated()]
        if len(repeated):
            place = table.place(repeated.index[0])
            raise TaskError(f"{place}: the id {repeated.iloc[0]!r} is repeated. Make the ids unique.")
        return details


def _label_indices(table: Table, column: str, space: LabelSpace) -> NDArray[np.int64]:
    labels = table.cells[column].fillna("")
    indices = labels.map({label: space.spellings.get(fold_label(label), -1) for label in labels.unique()})
    unknown = labels[indices < 0]
    if len(unknown):
        line, label = unknown.index[0], unknown.iloc[0]
        problem = f"unknown label {label!r}" if label else "no label"
        numbers = sorted(int(spelling) for spelling in space.spellings if spelling.isdecimal())
        by_number = f" (or {numbers[0]} to {numbers[-1]})" if numbers and str(numbers[0]) not in space.names else ""
        raise TaskError(
            f"{table.place(line)}: {problem} in column {column!r}; {len(unknown)} row(s) have no valid label. "
            f"Use one of {', '.join(space.names)}{by_number}, or remove the row."
        )
    return indices.to_numpy(dtype=np.int64)


def _unwrap_bytes_literal(text: str) -> str:
    """PAWS-QQP, when rebuilt under Python 3, holds each sentence as `b'...'`."""
    if not BYTES_LITERAL.fullmatch(text):
        return text
    try:
        return str(ast.literal_eval(text), "utf-8").strip()
    except (SyntaxError, ValueError):  # Python would not have written this, so it is ordinary text.
        return text


def _standing(table: Table, official: Official | None) -> Standing:
    if not table.sha256:
        return "generated"
    if official is None:
        return "own"
    if table.sha256 == official.sha256:
        return "official"
    return "unverified" if len(table.cells) == official.rows else "unofficial"
