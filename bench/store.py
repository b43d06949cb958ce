"""Where stages and tokenised inputs live in a run folder. Each is written whole or not at all."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

STAGE_FORMAT = 1
INPUT_FORMAT = 1
RECEIPT = "stage.json"
CONTENTS = "contents.json"
WEIGHTS = ("best", "last")


@dataclass(frozen=True)
class Receipt:
    """What a finished stage says about itself."""

    key: str
    checksum: str
    sizes: dict[str, int]
    """Bytes of each stored part."""
    inputs: dict[str, str]
    """The checksum that each input had when this stage read it."""
    lineage: dict[str, dict[str, Any]]
    """A summary of every stage that this one rests on, and of itself, by key."""
    version: int = STAGE_FORMAT

    @property
    def summary(self) -> dict[str, Any]:
        return self.lineage[self.key]


@dataclass(frozen=True)
class Store:
    root: Path

    @property
    def drafts(self) -> Path:
        return self.root / ".stage-drafts"  # emptied by every run, so not a name that a user's own folder might have

    def stage(self, key: str) -> Path:
        return self.root / "stages" / key

    def part(self, key: str, name: str) -> Path:
        return part_path(self.stage(key), name)

    def inputs(self, key: str) -> Path:
        return self.root / "inputs" / key

    def savepoint(self, key: str) -> Path:
        return self.root / "savepoints" / f"{key}.safetensors"

    def log(self, key: str) -> Path:
        return self.root / "logs" / f"{key}.log"

    def stage_keys(self) -> list[str]:
        return sorted(path.parent.name for path in self.root.glob(f"stages/*/{RECEIPT}"))

    def savepoint_keys(self) -> list[str]:
        return sorted(path.stem for path in self.root.glob(f"savepoints/{'[0-9a-f]' * 20}.safetensors"))

    def receipt(self, key: str) -> Receipt | None:
        """None for a stage that is absent, damaged or of another format, since it can be run again."""
        try:
            receipt = Receipt(**json.loads((self.stage(key) / RECEIPT).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return receipt if receipt.version == STAGE_FORMAT else None

    def holds(self, receipt: Receipt, name: str) -> bool:
        path = self.part(receipt.key, name)
        return path.is_file() and path.stat().st_size == receipt.sizes.get(name)

    def holds_inputs(self, folder: Path) -> bool:
        try:
            return bool(json.loads((folder / CONTENTS).read_bytes()) == _contents(folder))
        except (OSError, ValueError):
            return False

    def bulk(self, key: str) -> list[Path]:
        """A stage's large files: weights, cached features and any savepoint."""
        receipt = self.receipt(key)
        parts = (
            [name for name in receipt.sizes if name in WEIGHTS or receipt.summary["kind"] == "Features"]
            if receipt
            else []
        )
        return [path for path in (*(self.part(key, name) for name in parts), self.savepoint(key)) if path.is_file()]

    def free(self, key: str) -> bool:
        """Deletes the bulk. The receipt stays, so the stage's scores and whatever was made from it remain valid."""
        paths = self.bulk(key)
        for path in paths:
            path.unlink(missing_ok=True)
        return bool(paths)

    @contextmanager
    def writing(self, destination: Path) -> Iterator[Path]:
        """A draft folder that becomes `destination` if the block succeeds."""
        with self._draft() as draft:
            yield draft
            destination.parent.mkdir(exist_ok=True)
            shutil.rmtree(destination, ignore_errors=True)
            draft.rename(destination)

    @contextmanager
    def writing_inputs(self, destination: Path) -> Iterator[Path]:
        """With a list of the files' sizes, by which `holds_inputs` finds one that was cut short."""
        with self.writing(destination) as draft:
            yield draft
            (draft / CONTENTS).write_text(json.dumps(_contents(draft)), encoding="utf-8")

    @contextmanager
    def writing_file(self, destination: Path) -> Iterator[Path]:
        with self._draft() as draft:
            yield draft / destination.name
            destination.parent.mkdir(exist_ok=True)
            (draft / destination.name).replace(destination)

    def clear_drafts(self) -> None:
        shutil.rmtree(self.drafts, ignore_errors=True)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self.drafts / uuid.uuid4().hex
        draft.mkdir(parents=True)
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def part_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


def save_receipt(folder: Path, receipt: Receipt) -> None:
    (folder / RECEIPT).write_text(json.dumps(asdict(receipt), indent=1, allow_nan=False), encoding="utf-8")


def _contents(folder: Path) -> dict[str, Any]:
    sizes = {path.name: path.stat().st_size for path in folder.iterdir() if path.name != CONTENTS}
    return {"version": INPUT_FORMAT, "sizes": sizes}
