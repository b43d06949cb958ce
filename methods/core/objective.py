"""An objective says what the one training loop optimises. It overrides only what differs from ERM."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from bench.methods.core.heads import Head, Outputs

if TYPE_CHECKING:
    from bench.methods.core.stages import Column

Diagnostics = dict[str, float | list[float] | None]


@dataclass(frozen=True, eq=False)
class Examples:
    """Training examples: their labels, and their rows of what earlier stages computed."""

    labels: Tensor
    columns: Mapping[Column, Tensor]

    def __getitem__(self, column: Column) -> Tensor:
        return self.columns[column]


@dataclass(frozen=True, eq=False)
class Batch(Examples):
    class_counts: Tensor
    """Over all the examples that the stage trains on."""
    step: int
    total_steps: int
    state: dict[str, Tensor]
    """What the objective carries from step to step. It is saved with the weights."""


@dataclass(frozen=True)
class Objective:
    version: ClassVar[int] = 1
    """Raise it when the objective's numbers change, so that stored stages are not reused."""

    def head(self, width: int, classes: int) -> nn.Module:
        return Head(width, classes)

    def initial_state(self, classes: int) -> dict[str, Tensor]:
        return {}

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        raise NotImplementedError

    def scores(self, outputs: Outputs) -> Tensor:
        """[example, class] scores. The accuracy of their argmax on ID dev selects the epoch."""
        return outputs["logits"].softmax(-1)

    def diagnose(self, outputs: Outputs, labels: Tensor) -> Diagnostics:
        """Measurements on ID dev after each epoch, beside its accuracy."""
        return {}


@dataclass(frozen=True)
class CrossEntropy(Objective):
    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        return example_losses(outputs, batch).mean()


def example_losses(outputs: Outputs, batch: Batch) -> Tensor:
    return F.cross_entropy(outputs["logits"], batch.labels, reduction="none")


def at_gold(scores: Tensor, labels: Tensor) -> Tensor:
    return scores.gather(-1, labels[:, None]).squeeze(-1)


def percent(flags: Tensor) -> float:
    return 100 * int(flags.sum()) / len(flags)
