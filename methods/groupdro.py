"""GroupDRO, with the classes or the annotated groups as its groups."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.methods.core import (
    Batch,
    Checkpoint,
    Column,
    Diagnostics,
    Examples,
    Method,
    Model,
    Objective,
    Outputs,
    Setup,
    Train,
    example_losses,
    register,
    setting,
)
from bench.methods.core.groups import GROUPS, InverseGroupSize, WithGroups
from bench.methods.core.objective import group_means, membership
from bench.methods.core.setup import SUBPOPBENCH


def eta_setting() -> float:
    return setting(0.01, "Step size of the group weights", search=(0.001, 0.01, 0.1), ge=0)


@dataclass(frozen=True)
class WorstClass(Objective):
    eta: float

    def members(self, examples: Examples) -> Tensor:
        """[example, group]"""
        return membership(examples.labels, examples.classes)

    def initial_state(self, examples: Examples) -> dict[str, Tensor]:
        groups = self.members(examples).shape[1]
        return {"log_q": torch.full((groups,), -math.log(groups))}

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        # A group that the batch lacks gets a loss of 0, which leaves its weight as it is until normalisation.
        group_losses = group_means(example_losses(outputs, batch), self.members(batch))
        batch.state["log_q"] = (batch.state["log_q"] + self.eta * group_losses.detach()).log_softmax(-1)
        return (batch.state["log_q"].exp() * group_losses).sum()

    def diagnose_state(self, state: dict[str, Tensor], examples: Examples) -> Diagnostics:
        return {"group_weights": state["log_q"].exp().tolist()}


@register("groupdro_label", aliases=("groupdro",))
@dataclass(frozen=True, kw_only=True)
class GroupDROLabel(Method):
    """GroupDRO with classes as groups: shift weight to the class with the highest loss.

    The original's groups are annotated, as those of `groupdro_true` are.
    """

    citation = "Sagawa et al. (2020)"
    in_paper = True
    published = SUBPOPBENCH

    eta: float = eta_setting()

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(self.under_recipe(Train(WorstClass(self.eta)), setup)))


@dataclass(frozen=True)
class WorstGroup(Objective):
    eta: float
    adjustment: float
    groups: Column = GROUPS

    def initial_state(self, examples: Examples) -> dict[str, Tensor]:
        sizes = examples[self.groups].bincount()
        return {"log_q": torch.full((len(sizes),), -math.log(len(sizes))), "bonus": self.adjustment / sizes.sqrt()}

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        state = batch.state
        # A group that the batch lacks has a loss of 0, and still gets its bonus.
        losses = group_means(example_losses(outputs, batch), membership(batch[self.groups], len(state["log_q"])))
        state["log_q"] = (state["log_q"] + self.eta * (losses.detach() + state["bonus"])).log_softmax(-1)
        return (state["log_q"].exp() * losses).sum()

    def diagnose_state(self, state: dict[str, Tensor], examples: Examples) -> Diagnostics:
        return {"group_weights": state["log_q"].exp().tolist()}


@register("groupdro_true")
@dataclass(frozen=True, kw_only=True)
class GroupDROTrue(WithGroups):
    """GroupDRO: draw the annotated groups equally, and shift weight to the group with the highest loss."""

    citation = "Sagawa et al. (2020)"

    eta: float = eta_setting()
    adjustment: float = setting(
        0.0,
        "The paper's C: a group of n examples counts as having C / sqrt(n) more loss",
        search=(0.0, 1.0, 2.0, 3.0, 4.0, 5.0),
        ge=0,
    )

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(WorstGroup(self.eta, self.adjustment), draw_by=InverseGroupSize().values)))
