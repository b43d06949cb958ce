"""The annotated groups of the training set. Only a method that declares `reads_train_groups` is given them."""

from dataclasses import dataclass

from torch import Tensor

from bench.methods.core.method import Method
from bench.methods.core.objective import Diagnostics, Examples
from bench.methods.core.stages import Column, Derive, TrainGroups

GROUPS = TrainGroups().values


@dataclass(frozen=True, kw_only=True)
class WithGroups(Method):
    family = "with_groups"
    reads_train_groups = True


@dataclass(frozen=True)
class InverseGroupSize(Derive):
    """As sampling weights, these draw every group equally often."""

    groups: Column = GROUPS

    def compute(self, examples: Examples) -> tuple[Tensor, Diagnostics]:
        groups = examples[self.groups]
        sizes = groups.bincount()
        return 1 / (len(sizes) * sizes.double()[groups]), {}
