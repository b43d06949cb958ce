from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.methods.core import (
    Batch,
    Checkpoint,
    Column,
    Derive,
    Diagnostics,
    Examples,
    Model,
    Objective,
    Outputs,
    Setup,
    Train,
    at_gold,
    bias,
    register,
    setting,
)
from bench.methods.core.objective import membership
from bench.methods.core.stages import last_logits
from bench.methods.poe import product_of_experts, strength_setting


@dataclass(frozen=True)
class GoldConfidence(Derive):
    snapshots: tuple[Column, ...]

    def compute(self, examples: Examples) -> tuple[Tensor, Diagnostics]:
        probs = torch.stack([examples[logits].softmax(-1) for logits in self.snapshots]).mean(0)
        return at_gold(probs, examples.labels).clamp_max(1), bias.weak_model_diagnostics(probs, examples.labels)


class BinaryHeads(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Dropout(0.1), nn.Linear(width, 1))
            for _ in range(classes)
        )

    def forward(self, hidden: Tensor) -> Outputs:
        return {"logits": torch.cat([expert(hidden) for expert in self.experts], dim=-1)}


@dataclass(frozen=True)
class OneVersusRest(Objective):
    confidence: Column
    q: float

    def head(self, width: int, classes: int) -> nn.Module:
        return BinaryHeads(width, classes)

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        logits, confidence = outputs["logits"], batch[self.confidence][:, None]
        gold = membership(batch.labels, batch.classes)
        prior = batch.class_counts.to(logits.dtype) / batch.class_counts.sum()
        weights = torch.where(gold, (1 - prior) * confidence**self.q, prior * (1 - confidence) ** self.q)
        errors = F.binary_cross_entropy_with_logits(logits, gold.to(logits.dtype), reduction="none")
        return (weights * errors).sum(-1).mean()


@dataclass(frozen=True)
class AcrossExperts(Derive):
    logits: Column
    tau: float

    def compute(self, examples: Examples) -> tuple[Tensor, Diagnostics]:
        # A prior of 0 gives an absent class's expert no loss, so its logit is noise.
        logits = torch.where(examples.class_counts > 0, examples[self.logits] / self.tau, -torch.inf)
        return bias.floored_log_probs(logits), bias.weak_model_diagnostics(logits.softmax(-1), examples.labels)


@register("bias_experts")
@dataclass(frozen=True, kw_only=True)
class BiasExperts(bias.WithBiasModel):
    """Bias experts: sharpen the bias model with one-versus-rest classifiers, then train as `poe_ce` does.

    Confidence is averaged over epochs, not over every 2,000 steps. A bias model other than `tiny` gives one snapshot,
    and the experts are tiny either way. An expert for a class with no training example is not trained, so that class
    gets no probability.
    """

    citation = "Jeon et al. (2023)"

    bias_model: bias.BiasModel = bias.bias_model_setting("tiny")
    q: float = setting(0.2, "How strongly the experts favour biased examples", search=(0.1, 0.2, 0.5), ge=0)
    tau: float = setting(1.45, "Temperature of the softmax across the experts", search=(1.0, 1.45, 2.0), gt=0)
    mu: float = setting(0.3, "Weight of the plain cross-entropy", ge=0)
    strength: float = strength_setting()

    def plan(self, setup: Setup) -> Model:
        snapshots = bias.tiny_snapshots(setup) if self.bias_model == "tiny" else (self.bias(setup),)
        experts = Train(
            OneVersusRest(GoldConfidence(snapshots).values, self.q),
            epochs=bias.tiny_epochs(3, setup),
            lr=setup.scaled_lr(3e-5),
            batch_size=32,
            keep=("last",),
            view=bias.tiny_view(setup),
        )
        sharpened = AcrossExperts(last_logits(experts), self.tau)
        return Model(Checkpoint(Train(product_of_experts(sharpened.values, 1.0, self.mu, self.strength))))
