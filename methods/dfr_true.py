from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bench.methods.core.combining import Model
from bench.methods.core.groups import GROUPS, WithGroups
from bench.methods.core.held_out import features_to_refit
from bench.methods.core.method import number, register, setting
from bench.methods.core.objective import Diagnostics, Examples, MethodFailed, Solver, balanced_sample, percent
from bench.methods.core.setup import Setup
from bench.methods.core.solvers import logistic_regression
from bench.methods.core.stages import Checkpoint, Column, SolveLastLayer, TrainGroups
from bench.methods.dfr import load_standardised, standardised


@dataclass(frozen=True)
class GroupBalancedLasso(Solver):
    c: float
    draws: int
    groups: Column = GROUPS
    group_count: Column = TrainGroups().count

    def fit(self, features: Tensor, examples: Examples) -> tuple[Tensor, Tensor]:
        """Minimises sum|W| + c * sum CE on one group-balanced draw."""
        rows = balanced_sample(examples[self.groups])
        return logistic_regression(features[rows], examples.labels[rows], examples.classes, 1 / (self.c * len(rows)))

    def solve(self, layer: nn.Module, features: Tensor, examples: Examples) -> Diagnostics:
        sizes = examples[self.groups].bincount(minlength=int(examples[self.group_count][0]))
        if not sizes.all():
            raise MethodFailed("a group is too small to have an example among the held-out fifth; add rows to it")
        standard, mean, spread = standardised(features)
        weight = load_standardised(layer, [self.fit(standard, examples) for _ in range(self.draws)], mean, spread)
        return {
            "balanced_size": len(sizes) * int(sizes.min()),
            "features_kept_share": percent(weight.any(0)),
            "held_out_worst_group": self._worst_group_of_one_half(standard, examples),
        }

    def _worst_group_of_one_half(self, features: Tensor, examples: Examples) -> float:
        """Each group is halved. The fit on the first halves is scored on the second."""
        groups, shuffled = examples[self.groups], torch.randperm(len(features))
        members = [shuffled[groups[shuffled] == group] for group in groups.unique()]
        first = torch.cat([rows[::2] for rows in members])
        weight, bias = self.fit(features[first], examples.take(first))
        right = (features @ weight.T + bias).argmax(-1) == examples.labels
        return min((percent(right[rows[1::2]]) for rows in members if len(rows) > 1), default=0.0)


@register("dfr_true")
@dataclass(frozen=True, kw_only=True)
class DFRTrue(WithGroups):
    """Deep feature reweighting as published: refit ERM's last layer, sparsely, on annotated groups of equal size.

    The original fits on the validation set, one class against the rest. To keep dev unseen, this fits all classes
    together on a held-out 20% of the training set.
    """

    citation = "Kirichenko et al. (2023)"
    selection = "worst-group accuracy on half of the held-out training rows"

    c: float = setting(
        0.1, "Weight of the loss against the L1 penalty", search=(1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01), gt=0
    )
    draws: int = setting(10, "Balanced samples whose fits are averaged", ge=1)

    def plan(self, setup: Setup) -> Model:
        refit = SolveLastLayer(GroupBalancedLasso(self.c, self.draws), features=features_to_refit(setup, "last"))
        return Model(Checkpoint(refit, "last"))

    def merit(self, diagnostics: Diagnostics) -> float:
        return number(diagnostics, "held_out_worst_group")
