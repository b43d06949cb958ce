from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from bench.methods.core import (
    Batch,
    Checkpoint,
    Diagnostics,
    Head,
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
from bench.methods.core.bias import weak_model_diagnostics
from bench.methods.core.heads import TwinHeads


@dataclass(frozen=True)
class LearnFromFailure(Objective):
    """The first twin is the main model, and the second the biased one."""

    twins = True

    q: float

    def head(self, width: int, classes: int) -> nn.Module:
        return TwinHeads(Head(width, classes), Head(width, classes))

    def terms(self, outputs: Outputs, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The examples' weights, the main model's loss and the biased model's."""
        main = example_losses(outputs, batch)
        biased = F.cross_entropy(outputs["twin_logits"], batch.labels, reduction="none")
        weights = (biased / (biased + main + 1e-8)).detach()
        ease = (-self.q * biased.detach()).exp()  # p_y ^ q
        return weights, (weights * main).mean(), (self.q * ease * biased).mean()

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        _, main, biased = self.terms(outputs, batch)
        return main + biased

    def diagnose(self, outputs: Outputs, labels: Tensor) -> Diagnostics:
        return weak_model_diagnostics(outputs["twin_logits"].softmax(-1), labels)


@register("lff")
@dataclass(frozen=True, kw_only=True)
class LfF(Method):
    """Learning from Failure: train a biased twin on what is easy, and upweight what it finds harder.

    Weights come from the batch's own losses, with no running average.
    """

    citation = "Nam et al. (2020)"

    q: float = setting(0.7, "How strongly the biased twin favours easy examples", search=(0.3, 0.5, 0.7, 0.9), gt=0)

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(LearnFromFailure(self.q))))
