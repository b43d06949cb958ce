"""The results in a run folder: records, their predictions, finished searches and the manifest."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import pandas as pd
import pyarrow.parquet
from pydantic import ValidationError

from bench.atomic import write_atomically
from bench.results.errors import ResultsError
from bench.results.files import slug
from bench.results.generated import CHECKSUMS, start_checksums
from bench.results.records import FORMAT_VERSION, Manifest, Record, RunEntry, Selection, Stored

S = TypeVar("S", bound=Stored)

MANIFEST = "manifest.json"
DAMAGED = "its record is damaged"


class DamagedFile(ResultsError):
    """A stored file is absent or unreadable. A run can make it again; a report cannot."""


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @classmethod
    def existing(cls, root: Path) -> Self:
        if not (root / MANIFEST).exists():
            raise ResultsError(
                f"{root} is not a run folder: it has no {MANIFEST}. Name the --out folder of a `bench run`."
            )
        (folder := cls(root)).manifest()  # refuses another program's
        return folder

    def manifest(self) -> Manifest:
        path = self.root / MANIFEST
        try:
            return _read(path, Manifest)
        except DamagedFile as error:
            is_alone = path.exists() and not any((self.root / name).exists() for name in (CHECKSUMS, "records"))
            if is_alone or isinstance(error.__cause__, ValidationError):  # another program's, and not to be replaced
                raise ResultsError(f"{path} is not a run folder's manifest. Use another folder.") from error
            remedy = "Repeat a command that made this folder, `bench run` if there was one, to make it again."
            raise DamagedFile(f"{path} is missing or damaged. {remedy}") from error

    def entries(self) -> list[RunEntry]:
        """For a command that adds to the folder. Without a manifest, the latest record of each outside model's seed.

        `bench run` finds its own records by their keys.
        """
        try:
            return self.manifest().cells
        except DamagedFile:
            paths = sorted(self.root.glob("records/*.json"), key=lambda path: path.stat().st_mtime_ns)
            records = {path.stem: record for path in paths if (record := self.whole_record(path.stem))}
            entries = [
                RunEntry(method=record.method, task=record.task, seed=record.seed, record=name)
                for name, record in records.items()
                if record.external
            ]
            return list({entry.place: entry for entry in entries}.values())

    def save_manifest(self, cells: Iterable[RunEntry]) -> None:
        if not (self.root / MANIFEST).exists():
            start_checksums(self.root)
        _write(self.root / MANIFEST, Manifest(cells=sorted(cells, key=lambda cell: cell.place)))

    @staticmethod
    def record_name(task: str, method: str, seed: int, key: str) -> str:
        return f"{slug(task)}-{slug(method)}-seed{seed}-{key}"

    def record(self, name: str) -> Record:
        return _read(self.root / "records" / f"{name}.json", Record)

    def whole_record(self, name: str) -> Record | None:
        try:
            return self.record(name)
        except DamagedFile:
            return None

    def predictions(self, name: str, record: Record) -> bytes | None:
        """The file as it was stored. None if it is absent, or has changed since."""
        try:
            content = self.predictions_path(name).read_bytes()
            pyarrow.parquet.read_metadata(pyarrow.BufferReader(content))  # it is at the end, so a cut file has none
        except (OSError, pyarrow.ArrowInvalid):
            return None
        return content if record.predictions_sha256 in (None, hashlib.sha256(content).hexdigest()) else None

    def record_names(self) -> set[str]:
        return {path.stem for path in self.root.glob("records/*.json")}

    def predictions_path(self, name: str) -> Path:
        return self.root / "records" / f"{name}.parquet"

    def save_record(self, name: str, record: Record, predictions: pd.DataFrame) -> Record:
        """Returns the record as it was stored, with the checksum of the predictions."""
        predictions.attrs["version"] = FORMAT_VERSION
        content = predictions.to_parquet(index=False)
        record = record.model_copy(update={"predictions_sha256": hashlib.sha256(content).hexdigest()})
        write_atomically(self.predictions_path(name), content)
        _write(self.root / "records" / f"{name}.json", record)
        return record

    def selection(self, task: str, method: str, key: str) -> Selection | None:
        try:
            return _read(self._selection_path(task, method, key), Selection)
        except DamagedFile:
            return None

    def save_selection(self, task: str, key: str, selection: Selection) -> None:
        _write(self._selection_path(task, selection.method, key), selection)

    def _selection_path(self, task: str, method: str, key: str) -> Path:
        return self.root / "searches" / f"{slug(task)}-{slug(method)}-{key}.json"


def _write(path: Path, stored: Stored) -> None:
    write_atomically(path, (stored.model_dump_json(indent=1) + "\n").encode())


def _read(path: Path, model: type[S]) -> S:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is missing or damaged.") from error
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ResultsError(f"{path} has format version {version}, from a newer release. Upgrade shortcut-bench.")
    try:
        return model.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise DamagedFile(f"{path} is damaged ({field}: {problem['msg']}).") from error
