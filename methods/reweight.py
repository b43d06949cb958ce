from dataclasses import dataclass

import torch
from torch import Tensor

from bench.methods.core import (
    Batch,
    Checkpoint,
    Column,
    Model,
    Objective,
    Outputs,
    Setup,
    Train,
    WithBiasModel,
    at_gold,
    example_losses,
    register,
)
from bench.methods.core.bias import annealed, annealing_setting


@dataclass(frozen=True)
class DiscountBiased(Objective):
    bias_log_probs: Column
    alpha: float

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        miss = -torch.expm1(at_gold(batch[self.bias_log_probs], batch.labels))  # 1 - b_y
        weights = miss ** annealed(self.alpha, batch)
        return (weights * example_losses(outputs, batch)).sum() / weights.sum().clamp_min(1e-8)


@register("reweight")
@dataclass(frozen=True, kw_only=True)
class Reweight(WithBiasModel):
    """Example reweighting: discount each example by the bias model's confidence in its label."""

    citation = "Clark et al. (2019); Utama et al. (2020)"

    alpha: float = annealing_setting(1.0)

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(DiscountBiased(self.bias(setup), self.alpha))))
