"""Utama, Moosavi and Gurevych (ACL 2020, EMNLP 2020): confidence regularisation with self-debiasing.

A student distils ERM, whose targets are flattened where the bias model is right.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from bench.methods.core.bias import annealed, shallow_bias
from bench.methods.core.heads import Outputs
from bench.methods.core.method import Method, Setup, register, setting
from bench.methods.core.objective import Batch, Objective, at_gold
from bench.methods.core.stages import Checkpoint, Column, Model, Train
from bench.methods.erm import erm


@dataclass(frozen=True)
class ScaledDistillation(Objective):
    teacher_logits: Column
    bias_log_probs: Column
    alpha: float

    def targets(self, batch: Batch) -> Tensor:
        bias = (annealed(self.alpha, batch) * batch[self.bias_log_probs]).softmax(-1)
        beta = at_gold(bias, batch.labels)
        return ((1 - beta)[:, None] * batch[self.teacher_logits]).softmax(-1)

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        return F.cross_entropy(outputs["logits"], self.targets(batch))


@register("confreg")
@dataclass(frozen=True, kw_only=True)
class ConfReg(Method):
    """Confidence regularisation (Utama et al., 2020): distil ERM, with less confidence on biased examples."""

    alpha: float = setting(
        0.8, "Final exponent on the bias model; 1 is no annealing", search=(0.2, 0.4, 0.6, 0.8, 1.0), ge=0, le=1
    )

    def student(self, setup: Setup) -> Train:
        objective = ScaledDistillation(erm().train_logits("best"), shallow_bias(setup), self.alpha)
        return Train(objective, keep=("best", "last"))

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(self.student(setup), "best"))


@register("confreg_last", parent=ConfReg)
class ConfRegLast(ConfReg):
    """The `confreg` run at its last epoch, as in the authors' code."""

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(self.student(setup), "last"))
