from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bench.extend import Checkpoint, Diagnostics, Examples, Method, Model, Setup, percent, register, setting
from bench.methods.core.held_out import features_to_refit
from bench.methods.core.objective import Solver, balanced_sample
from bench.methods.core.solvers import logistic_regression
from bench.methods.core.stages import SolveLastLayer


def standardised(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The features with a mean of 0 and a standard deviation of 1, then the means and deviations that they had."""
    spread, mean = torch.std_mean(features.double(), dim=0)
    spread = spread.where(spread > 1e-6, 1)  # a constant feature holds only rounding error
    return (features - mean) / spread, mean, spread


def load_standardised(layer: nn.Module, fits: list[tuple[Tensor, Tensor]], mean: Tensor, spread: Tensor) -> Tensor:
    """Gives `layer` the mean of fits on standardised features, and returns their mean weights."""
    weight, bias = (torch.stack(values).mean(0) for values in zip(*fits, strict=True))
    layer.load_state_dict({"weight": weight / spread, "bias": bias - (weight / spread) @ mean})
    return weight


@dataclass(frozen=True)
class BalancedLasso(Solver):
    lambda_: float
    draws: int

    def solve(self, layer: nn.Module, features: Tensor, examples: Examples) -> Diagnostics:
        standard, mean, spread = standardised(features)
        samples = [balanced_sample(examples.labels) for _ in range(self.draws)]
        fits = [
            logistic_regression(standard[rows], examples.labels[rows], examples.classes, self.lambda_)
            for rows in samples
        ]
        weight = load_standardised(layer, fits, mean, spread)
        return {"balanced_size": len(samples[0]), "features_kept_share": percent(weight.any(0))}


@register("dfr")
@dataclass(frozen=True, kw_only=True)
class DFR(Method):
    """Deep feature reweighting: refit the last layer, sparsely, on balanced data that the encoder has not seen.

    The original balances annotated groups of the validation set. This balances the classes of a held-out 20% of the
    training set. `dfr_true` reads the groups.
    """

    citation = "Kirichenko et al. (2023)"
    family = "frozen_features"

    lambda_: float = setting(1e-3, "Weight of the L1 penalty", search=(1e-4, 1e-3, 1e-2), ge=0)
    draws: int = setting(10, "Balanced samples whose fits are averaged", ge=1)

    def plan(self, setup: Setup) -> Model:
        refit = SolveLastLayer(BalancedLasso(self.lambda_, self.draws), features=features_to_refit(setup))
        return Model(Checkpoint(refit, "last"))
