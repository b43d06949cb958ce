"""An objective says what a stage optimises. It overrides only what differs from ERM."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.methods.core.heads import Head, LastLayer, Outputs

if TYPE_CHECKING:
    from bench.methods.core.stages import Column

Diagnostics = dict[str, float | list[float] | None]

SMALL_CLASS = 5000
"""With fewer examples than this, a class can lack hard or easy ones merely because the run is small."""


class MethodFailed(RuntimeError):
    """A method's premise does not hold on this data. The message says what to try."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Training examples: their labels, and their rows of what earlier stages computed."""

    labels: Tensor
    columns: Mapping[Column, Tensor]
    class_counts: Tensor
    """Over all the examples that the stage works on."""

    def __getitem__(self, column: Column) -> Tensor:
        return self.columns[column]

    @property
    def classes(self) -> int:
        return len(self.class_counts)

    def take(self, rows: Tensor) -> Examples:
        labels, columns = self.labels[rows], {column: values[rows] for column, values in self.columns.items()}
        return Examples(labels, columns, labels.bincount(minlength=self.classes))


@dataclass(frozen=True, eq=False)
class Batch(Examples):
    step: int
    total_steps: int
    state: dict[str, Tensor]
    """What the objective carries from step to step. It is saved with the weights."""
    rows: Tensor
    """Each example's place in the training set."""


@dataclass(frozen=True, eq=False)
class Learner:
    """The model in training, for an objective that feeds it more than the batch."""

    encode: Callable[[Tensor], Tensor]
    """From places in the training set, on the CPU, to the vectors that the head reads."""
    head: nn.Module
    rows: Tensor
    """The batch's places, on the CPU."""
    examples: Examples
    """The whole training set, on the CPU."""


@dataclass(frozen=True)
class Objective:
    version: ClassVar[int] = 1
    """Raise it when a release changes the objective's numbers; `make pin` says when that is needed."""
    twins: ClassVar[bool] = False
    """Whether two encoders train side by side, on the same batches."""
    passes: ClassVar[int] = 1
    """How many examples a step encodes for each example of the batch. It multiplies the stage's cost."""

    def head(self, width: int, classes: int) -> nn.Module:
        return Head(width, classes, self.last_layer)

    def last_layer(self, width: int, classes: int) -> nn.Module:
        return LastLayer(width, classes)

    def layer_to_refit(self, trained: nn.Module, width: int, classes: int) -> nn.Module:
        """What a stage on frozen features starts from, given the frozen model's own last layer."""
        return self.last_layer(width, classes)

    def initial_state(self, examples: Examples) -> dict[str, Tensor]:
        return {}

    def training_outputs(self, learner: Learner, batch: Batch) -> Outputs:
        """What `loss` receives."""
        outputs: Outputs = learner.head(learner.encode(learner.rows))
        return outputs

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        raise NotImplementedError

    def resets_optimiser(self, step: int, total_steps: int) -> bool:
        """Whether to forget the optimiser's moments before this step."""
        return False

    def scores(self, outputs: Outputs) -> Tensor:
        """[example, class] scores. The accuracy of their argmax on ID dev selects the epoch."""
        return outputs["logits"].softmax(-1)

    def diagnose(self, outputs: Outputs, labels: Tensor) -> Diagnostics:
        """Measurements on ID dev after each epoch, beside its accuracy."""
        return {}

    def diagnose_state(self, state: dict[str, Tensor], examples: Examples) -> Diagnostics:
        """Measurements of the state that training ends with."""
        return {}


@dataclass(frozen=True)
class Solver(Objective):
    """Fits a last layer to all its features at once, where batches and epochs do not apply."""

    def solve(self, layer: nn.Module, features: Tensor, examples: Examples) -> Diagnostics:
        """Changes `layer` in place."""
        raise NotImplementedError


@dataclass(frozen=True)
class CrossEntropy(Objective):
    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        return example_losses(outputs, batch).mean()


def example_losses(outputs: Outputs, batch: Examples) -> Tensor:
    return F.cross_entropy(outputs["logits"], batch.labels, reduction="none")


def at_gold(scores: Tensor, labels: Tensor) -> Tensor:
    return scores.gather(-1, labels[:, None]).squeeze(-1)


def membership(groups: Tensor, count: int) -> Tensor:
    """[example, group] booleans. Unlike `one_hot`, this reads nothing back from the device."""
    return groups[:, None] == torch.arange(count, device=groups.device)


def group_means(values: Tensor, member: Tensor) -> Tensor:
    """The mean of per-example values in each group, and 0 for a group with no example."""
    return (member * values[:, None]).sum(0) / member.sum(0).clamp_min(1)


def balanced_sample(labels: Tensor) -> Tensor:
    """Places in `labels`, with each class that occurs cut at random to the size of the smallest."""
    present, counts = labels.unique(return_counts=True)
    shuffled = torch.randperm(len(labels))
    return torch.cat([shuffled[labels[shuffled] == label][: int(counts.min())] for label in present])


def percent(flags: Tensor) -> float:
    return 100 * int(flags.sum()) / len(flags)
