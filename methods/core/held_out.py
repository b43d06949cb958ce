"""Held-out ERM: the usual run on 80% of the training set, which leaves 20% for refitting its last layer."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from bench.methods.core.objective import CrossEntropy, Diagnostics, Examples, MethodFailed
from bench.methods.core.setup import Setup
from bench.methods.core.stages import Checkpoint, Derive, Epoch, Features, Train, Untouched

HELD_OUT_SHARE = 0.2
UNTOUCHED = Checkpoint(Untouched(), "last")


@dataclass(frozen=True)
class HeldIn(Derive):
    """A random 80% of each class. A class of two or more examples is on both sides."""

    def compute(self, examples: Examples) -> tuple[Tensor, Diagnostics]:
        held_in, shuffled = torch.ones_like(examples.labels, dtype=torch.bool), torch.randperm(len(examples.labels))
        for label, count in enumerate(examples.class_counts.tolist()):
            held_out = max(round(HELD_OUT_SHARE * count), count > 1)
            held_in[shuffled[examples.labels[shuffled] == label][:held_out]] = False
        if len(examples.labels[~held_in].unique()) < 2:
            raise MethodFailed("holding examples out needs two classes with two examples each; add training rows")
        return held_in, {"held_out_size": int((~held_in).sum())}


def held_out_erm(setup: Setup) -> Train:
    # A one-epoch run is also logged halfway, so that there is always an early model to compare with.
    checks = 2 if setup.epochs == 1 else None
    return Train(CrossEntropy(), keep=("best", "last"), checks=checks, only=HeldIn().values, log_train=True)


def held_out_features(setup: Setup, epoch: Epoch = "best", layer: Literal["encoder"] | None = None) -> Features:
    return Features(Checkpoint(held_out_erm(setup), epoch), without=HeldIn().values, layer=layer)


def features_to_refit(setup: Setup, epoch: Epoch = "best", layer: Literal["encoder"] | None = None) -> Features:
    """A fine-tuned classifier is refitted as it is. No example need be held out from it, as we train it on none."""
    return Features(UNTOUCHED, layer=layer) if setup.pretrained_head else held_out_features(setup, epoch, layer)
