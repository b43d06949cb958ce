"""The word-overlap bias model of Clark et al. (2019): logistic regression on four hand-made features."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from bench.methods.core.objective import Diagnostics, Examples, membership
from bench.methods.core.solvers import logistic_regression
from bench.methods.core.stages import Column, Derive, FromText

ALMOST_NO_PENALTY = 1e-6


def overlap_logits(hypothesis: int, classes: Sequence[str]) -> Column:
    names = [name.casefold() for name in classes]
    entailment = names.index("entailment") if "entailment" in names else None
    return OverlapRegression(WordOverlap(hypothesis).values, entailment).values


@dataclass(frozen=True)
class WordOverlap(FromText):
    hypothesis: int

    def measure(self, texts: Sequence[str]) -> list[float]:
        first, second = (re.findall(r"\w+", texts[index].lower()) for index in (1 - self.hypothesis, self.hypothesis))
        vocabulary = set(first)
        share = sum(word in vocabulary for word in second) / max(len(second), 1)
        contiguous = bool(second) and f" {' '.join(second)} " in f" {' '.join(first)} "
        return [contiguous, share == 1, share, math.log(max(len(first) - len(second), 1))]


@dataclass(frozen=True)
class OverlapRegression(Derive):
    features: Column
    entailment: int | None
    """If given, this class is fitted against the rest, which overlap cannot tell apart."""

    def compute(self, examples: Examples) -> tuple[Tensor, Diagnostics]:
        features, labels = examples[self.features].double(), examples.labels
        targets = labels if self.entailment is None else (labels == self.entailment).long()
        weight, bias = logistic_regression(features, targets, examples.classes, ALMOST_NO_PENALTY)
        logits = features @ weight.T + bias
        if self.entailment is not None:
            is_entailment = membership(labels.new_tensor([self.entailment]), examples.classes)
            logits = logits[:, 1:2].where(is_entailment, logits[:, :1] - math.log(examples.classes - 1))
        return logits.float(), {}
