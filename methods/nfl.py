"""Chew et al. (2024): keep the encoder near the pretrained one, which has not learned the task's shortcuts."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.methods.core import Batch, Checkpoint, CrossEntropy, Learner, Method, Model, Setup, Train, register, setting


def token_drift(ours: Tensor, pretrained: Tensor, real: Tensor) -> Tensor:
    """1 - cos, averaged over each example's tokens and then over the examples."""
    return (((1 - torch.cosine_similarity(ours, pretrained, dim=-1)) * real).sum(1) / real.sum(1)).mean()


def weight_drift(ours: Mapping[str, Tensor], pretrained: Mapping[str, Tensor]) -> Tensor:
    return torch.stack([(ours[name] - pretrained[name]).square().sum() for name in ours]).sum()


@dataclass(frozen=True)
class ConstrainOutputs(CrossEntropy):
    passes = 2
    encodes = "every token"

    lambda_: float

    def training_loss(self, learner: Learner, batch: Batch) -> Tensor:
        ours = learner.read(learner.rows)
        drift = token_drift(ours.tokens, learner.frozen().read(learner.rows).tokens, ours.real)
        batch.log("token_drift", drift)
        return self.loss(learner.head(ours.pooled), batch) + self.lambda_ * drift


@dataclass(frozen=True)
class ConstrainParameters(CrossEntropy):
    lambda_: float

    def training_loss(self, learner: Learner, batch: Batch) -> Tensor:
        drift = weight_drift(learner.matrices(), learner.frozen().matrices())
        batch.log("weight_drift", drift)
        return super().training_loss(learner, batch) + self.lambda_ * drift


@register("nfl_co")
@dataclass(frozen=True, kw_only=True)
class NFLOutputs(Method):
    """Penalise each token's vector for turning away from the one that the pretrained encoder gives it.

    The authors' code gives the frozen copy no attention mask, so padding alters its output. Ours reads exactly what the
    model reads.
    """

    citation = "Chew et al. (2024)"
    acts_on_the_encoder = True

    lambda_: float = setting(1.0, "Weight of the penalty; 0 is ERM", search=(0.1, 1.0, 10.0), ge=0)

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(ConstrainOutputs(self.lambda_))))


@register("nfl_cp")
@dataclass(frozen=True, kw_only=True)
class NFLParameters(Method):
    """Penalise the squared distance of the encoder's matrices from the pretrained ones.

    Biases, LayerNorm and the head are free. The default weight is that of the authors' code for RoBERTa-base.
    """

    citation = "Chew et al. (2024)"
    acts_on_the_encoder = True

    lambda_: float = setting(
        15_000.0, "Weight of the penalty; 0 is ERM", search=(1.0, 100.0, 15_000.0), gentle=0.01, ge=0
    )

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(ConstrainParameters(self.lambda_))))
