import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.methods.core.combining import Model
from bench.methods.core.heads import Outputs
from bench.methods.core.method import Method, register, setting
from bench.methods.core.objective import (
    Batch,
    Diagnostics,
    Examples,
    Objective,
    example_losses,
    group_means,
    membership,
)
from bench.methods.core.published import SUBPOPBENCH
from bench.methods.core.setup import Setup
from bench.methods.core.stages import Checkpoint, Train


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
