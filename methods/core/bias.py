"""The bias model: one that has learned little beyond shortcuts, and the schedule on which its influence fades."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.methods.core.method import Setup
from bench.methods.core.objective import Batch, CrossEntropy, Diagnostics, Examples, percent
from bench.methods.core.stages import Checkpoint, Column, Derive, Predict, Train

LOG_FLOOR = math.log(1e-8)


def shallow_bias(setup: Setup) -> Column:
    """Log-probabilities of the backbone after 5 epochs on a small subset (Utama et al., EMNLP 2020)."""
    published_rows = {"qqp": 500, "fever": 500}.get(setup.task, 2000)
    # The subset gets no debiasing, so it must stay a small share of a small training set.
    rows = max(1, min(published_rows, setup.train_rows // 10))
    # Published as 5e-5 where the shared recipe has 2e-5; the ratio carries over to other backbones.
    shallow = Train(CrossEntropy(), epochs=5, lr=2.5 * setup.lr, batch_size=32, subset=rows, keep=("last",))
    return BiasLogProbs(Predict(Checkpoint(shallow, "last")).logits, shallow.seen).values


@dataclass(frozen=True)
class BiasLogProbs(Derive):
    logits: Column
    seen: Column

    def compute(self, examples: Examples) -> tuple[Tensor, Diagnostics]:
        log_probs = examples[self.logits].log_softmax(-1).clamp_min(LOG_FLOOR)
        seen = examples[self.seen]
        confidence, predicted = log_probs[~seen].exp().max(-1)
        diagnostics: Diagnostics = {
            "bias_accuracy": percent(predicted == examples.labels[~seen]),
            "bias_confident_share": percent(confidence > 0.9),
        }
        # The model has memorised the examples it saw, so it says nothing about their bias.
        return torch.where(seen[:, None], -math.log(log_probs.shape[-1]), log_probs), diagnostics


def annealed(alpha: float, batch: Batch) -> float:
    """The exponent on the bias model: 1 at the first step, falling linearly to `alpha` at the last."""
    return 1 - batch.step * (1 - alpha) / max(batch.total_steps - 1, 1)
