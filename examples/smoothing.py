"""Run with: bench run --plugin examples/smoothing.py --methods erm,smoothing"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from bench.extend import Batch, Checkpoint, Method, Model, Objective, Outputs, Setup, Train, register, setting


@dataclass(frozen=True)
class SmoothedLoss(Objective):
    amount: float

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        return F.cross_entropy(outputs["logits"], batch.labels, label_smoothing=self.amount)


@register("smoothing")
@dataclass(frozen=True, kw_only=True)
class Smoothing(Method):
    """Label smoothing: no example can reward full confidence."""

    amount: float = setting(0.1, "Share of the target spread over all classes", search=(0.1, 0.3), ge=0, le=1)

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(SmoothedLoss(self.amount))))
