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
RECEIPT = "stage.json"
DRAFTS = ".stage-drafts"  # emptied after every run, so not a name that a user's own folder might have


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

    def stage(self, key: str) -> Path:
        return self.root / "stages" / key

    def part(self, key: str, name: str) -> Path:
        return part_path(self.stage(key), name)

    def inputs(self, key: str) -> Path:
        return self.root / "inputs" / key

    def log(self, key: str) -> Path:
        return self.root / "logs" / f"{key}.log"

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

    @contextmanager
    def writing(self, destination: Path) -> Iterator[Path]:
        """A draft folder that becomes `destination` if the block succeeds."""
        draft = self.root / DRAFTS / uuid.uuid4().hex
        draft.mkdir(parents=True)
        try:
            yield draft
            destination.parent.mkdir(exist_ok=True)
            shutil.rmtree(destination, ignore_errors=True)
            draft.rename(destination)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def clear_drafts(self) -> None:
        shutil.rmtree(self.root / DRAFTS, ignore_errors=True)


def part_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


def save_receipt(folder: Path, receipt: Receipt) -> None:
    (folder / RECEIPT).write_text(json.dumps(asdict(receipt), indent=1, allow_nan=False), encoding="utf-8")
