"""Stages: frozen descriptions of work. Methods compose them, and the harness runs and stores them.

A stage names no task, seed or path. Equal descriptions are one stage, which is how methods share work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import ClassVar, Literal

from torch import Tensor

from bench.methods.core.heads import Outputs
from bench.methods.core.objective import Diagnostics, Examples, Objective

Epoch = Literal["best", "last"]
Rule = Callable[[Outputs], Tensor]
"""Turns a head's outputs into [example, class] scores."""

ARRAYS = "arrays"


@dataclass(frozen=True)
class Stage:
    version: ClassVar[int] = 1
    """Raise it when the stage's numbers change, so that stored stages are not reused."""

    def reads(self) -> list[Column | Checkpoint]:
        """The outputs of earlier stages that this one needs."""
        return list(dict.fromkeys(references(self)))


@dataclass(frozen=True)
class Column:
    """One array that a stage stores, with a row for each example."""

    stage: Stage
    name: str
    part: ClassVar[str] = ARRAYS


@dataclass(frozen=True)
class Checkpoint:
    """The weights of a stage at its best epoch on ID dev, or at its last."""

    stage: Fit
    epoch: Epoch = "best"

    def __post_init__(self) -> None:
        if self.epoch not in self.stage.keep:
            raise ValueError(f"{type(self.stage).__name__} does not keep its {self.epoch} epoch")

    @property
    def part(self) -> str:
        return self.epoch

    @property
    def chain(self) -> list[Checkpoint]:
        """The checkpoints whose weights make up the model. Later ones overwrite earlier ones."""
        return [*self.stage.base.chain, self] if self.stage.base else [self]


@dataclass(frozen=True)
class Fit(Stage):
    """A run of the training loop. A setting left at None follows the shared recipe."""

    objective: Objective
    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    keep: tuple[Epoch, ...] = ("best",)

    @property
    def base(self) -> Checkpoint | None:
        """The trained model, if any, whose weights this stage builds on."""
        return None


@dataclass(frozen=True, kw_only=True)
class Train(Fit):
    """Trains the backbone and a new head."""

    subset: int | None = None
    """Train on this many random examples only."""
    log_train: bool = False
    """Store the training set's logits after every epoch, in eval mode."""

    def train_logits(self, epoch: int | Literal["best"]) -> Column:
        if not self.log_train:
            raise ValueError("this stage does not log the training set")
        return Column(self, f"logits_{epoch}")

    @property
    def seen(self) -> Column:
        """Whether each training example was trained on."""
        return Column(self, "seen")


@dataclass(frozen=True)
class Predict(Stage):
    """A model's outputs. Methods get them on the training set; only the harness can aim this at a test set."""

    checkpoint: Checkpoint

    @property
    def logits(self) -> Column:
        return Column(self, "logits")


@dataclass(frozen=True)
class Features(Stage):
    """What the last layer of a model reads, on train and dev."""

    checkpoint: Checkpoint

    def of(self, split: Literal["train", "dev"]) -> Column:
        return Column(self, split)


@dataclass(frozen=True, kw_only=True)
class FitLastLayer(Fit):
    """Freezes a model and trains a new last layer on its cached features."""

    features: Features

    @property
    def base(self) -> Checkpoint:
        return self.features.checkpoint

    def reads(self) -> list[Column | Checkpoint]:
        return [self.features.of("train"), self.features.of("dev"), *super().reads()]


@dataclass(frozen=True)
class Derive(Stage):
    """Computes one value per training example from earlier stages' columns."""

    def compute(self, examples: Examples) -> tuple[Tensor, Diagnostics]:
        raise NotImplementedError

    @property
    def values(self) -> Column:
        return Column(self, "values")


@dataclass(frozen=True)
class Model:
    """What a method hands in: weights, and a rule if it decides otherwise than its objective does."""

    checkpoint: Checkpoint
    rule: Rule | None = None

    def scores(self, outputs: Outputs) -> Tensor:
        return (self.rule or self.checkpoint.stage.objective.scores)(outputs)


def references(description: Stage | Objective) -> Iterator[Column | Checkpoint]:
    for field in fields(description):
        value = getattr(description, field.name)
        if isinstance(value, Column):
            yield value
        elif isinstance(value, Checkpoint):
            yield from value.chain
        elif isinstance(value, Objective):
            yield from references(value)


def describe(value: object) -> object:
    """A stage as JSON data, for hashing. Unset fields are left out, so a new optional field changes no key."""
    if is_dataclass(value):
        settings = {field.name: describe(getattr(value, field.name)) for field in fields(value)}
        kind = [type(value).__name__, getattr(value, "version", 1)]
        return [kind, {name: setting for name, setting in settings.items() if setting is not None}]
    return [describe(item) for item in value] if isinstance(value, tuple) else value
