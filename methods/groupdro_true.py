import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.methods.core.combining import Model
from bench.methods.core.groups import GROUPS, InverseGroupSize, WithGroups
from bench.methods.core.heads import Outputs
from bench.methods.core.method import register, setting
from bench.methods.core.objective import (
    Batch,
    Diagnostics,
    Examples,
    Objective,
    example_losses,
    group_means,
    membership,
)
from bench.methods.core.setup import Setup
from bench.methods.core.stages import Checkpoint, Column, Train
from bench.methods.groupdro_label import eta_setting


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
