import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.methods.core.heads import Outputs
from bench.methods.core.method import Method, Setup, register, setting
from bench.methods.core.objective import Batch, Objective, example_losses
from bench.methods.core.stages import Checkpoint, Model, Train


@dataclass(frozen=True)
class WorstClass(Objective):
    eta: float

    def initial_state(self, classes: int) -> dict[str, Tensor]:
        return {"log_q": torch.full((classes,), -math.log(classes))}

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        log_q = batch.state["log_q"]
        member = batch.labels[:, None] == torch.arange(len(log_q), device=log_q.device)  # [example, class]
        # A class that the batch lacks gets a loss of 0, which leaves its weight as it is until normalisation.
        class_losses = (member * example_losses(outputs, batch)[:, None]).sum(0) / member.sum(0).clamp_min(1)
        batch.state["log_q"] = (log_q + self.eta * class_losses.detach()).log_softmax(-1)
        return (batch.state["log_q"].exp() * class_losses).sum()


@register("groupdro_label", aliases=("groupdro",))
@dataclass(frozen=True, kw_only=True)
class GroupDROLabel(Method):
    """GroupDRO (Sagawa et al., 2020) with classes as groups: shift weight to the class with the highest loss."""

    eta: float = setting(0.01, "Step size of the class weights", search=(0.001, 0.01, 0.1), ge=0)

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(WorstClass(self.eta))))
