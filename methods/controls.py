"""Controls: plain remedies for unequal classes, which model no shortcut. A debiasing method ought to beat them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bench.methods.core import Checkpoint, Method, Model, Outputs, Setup, Train, register
from bench.methods.erm import ERM
from bench.methods.reweight_crt import BalanceClasses


@dataclass(frozen=True)
class WithoutPrior:
    """A class with no training example is never predicted: taking log 0 from its logit would make it win always."""

    class_counts: tuple[int, ...]

    def __call__(self, outputs: Outputs) -> Tensor:
        logits = outputs["logits"]
        counts = torch.tensor(self.class_counts, dtype=logits.dtype, device=logits.device)
        return torch.where(counts > 0, logits - counts.log(), -torch.inf).softmax(-1)


@register("erm_balanced")
@dataclass(frozen=True, kw_only=True)
class BalancedERM(Method):
    """ERM with each example weighted by the inverse size of its class, so that the classes count equally.

    A class with no training example is left out of the weights.
    """

    citation = "Class reweighting, as in Idrissi et al. (2022)"
    family = "controls"

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(BalanceClasses())))


@register("logit_adjusted", parent=ERM)
class LogitAdjusted(ERM):
    """The `erm` model, with the log of each class's share of the training set taken from its logit."""

    citation = "Menon et al. (2021)"
    family = "controls"
    in_paper = False

    def plan(self, setup: Setup) -> Model:
        return replace(super().plan(setup), rule=WithoutPrior(setup.class_counts))
