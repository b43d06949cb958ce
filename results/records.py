"""The record of one (method, task, seed), and the rule for which records may share a table."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 1
ID_SPLIT = "dev"


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())


class Protocol(Stored):
    profile: str
    backbone: str
    backbone_revision: str
    recipe: dict[str, int | float | str | None]


class SplitData(Stored):
    """`digest` and `rows` describe the examples used; the rest describes the file that they came from."""

    digest: str
    rows: int
    file: str
    file_rows: int
    file_sha256: str | None
    standing: Literal["official", "unverified", "unofficial", "generated", "own"]
    official_rows: int | None


class SplitScore(Stored):
    accuracy: float
    n: int
    predicted: dict[str, int]
    """How often each label was predicted."""
    stage: str
    """The key of the stage that holds the head's raw outputs."""


class Trial(Stored):
    config: dict[str, Any]
    merit: float


class Selection(Stored):
    """How a configuration was chosen. With no trials, it is the defaults and whatever the user pinned."""

    version: Literal[1] = 1
    method: str
    rule: str
    budget: int | None
    """The cap on trials, or None for a method with nothing to search."""
    pinned: dict[str, Any]
    trials: list[Trial]
    config: dict[str, Any]


class StageSummary(Stored):
    key: str
    kind: str
    examples: int
    seconds: float
    best_epoch: int | None
    epochs: list[dict[str, Any]]
    diagnostics: dict[str, Any]


class Record(Stored):
    version: Literal[1] = 1
    key: str
    method: str
    aliases: list[str]
    task: str
    seed: int
    config: dict[str, Any]
    selection: Selection
    checkpoint: Literal["best", "last"]
    protocol: Protocol
    data: dict[str, SplitData]
    absent_splits: list[str]
    scores: dict[str, SplitScore]
    plan_key: str
    """Names the method's stages and their versions, whatever the seed."""
    model_key: str
    weights: dict[str, str]
    """The checksum of each stage whose weights are in the final model, by stage key."""
    lineage: list[StageSummary]
    environment: dict[str, Any]
    command: str

    @property
    def train_examples(self) -> int:
        return sum(stage.examples for stage in self.lineage)

    @property
    def train_seconds(self) -> float:
        return sum(stage.seconds for stage in self.lineage)

    @property
    def conditions(self) -> dict[str, object]:
        """Two records may share a table only if they agree on every condition that both state."""
        conditions: dict[str, object] = {
            "the profile": self.protocol.profile,
            "the backbone's revision": self.protocol.backbone_revision,
            **{f"the recipe's {key}": value for key, value in self.protocol.recipe.items()},
            **{f"the data of {self.task}/{name}": split.digest[:16] for name, split in self.data.items()},
            # By the method that was tuned, so that a rule is never shown beside a parent with other settings.
            f"the settings of {self.selection.method} on {self.task}": json.dumps(self.config, sort_keys=True),
            f"the stages of {self.method} on {self.task}": self.plan_key,
        }
        if self.selection.budget is not None:
            conditions["the tuning budget"] = self.selection.budget
        return conditions

    def shares_weights_with(self, other: "Record") -> bool:
        return not set(self.weights.values()).isdisjoint(other.weights.values())


class Cell(Stored):
    """A manifest's entry: the cell's current record, or why it has none."""

    method: str
    task: str
    seed: int
    record: str | None = None
    problem: str | None = None

    @property
    def place(self) -> tuple[str, str, int]:
        return self.task, self.method, self.seed


class Manifest(Stored):
    version: Literal[1] = 1
    cells: list[Cell]
