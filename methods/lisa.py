from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.methods.core.groups import GROUPS, InverseGroupSize, WithGroups
from bench.methods.core.heads import Outputs
from bench.methods.core.method import register, setting
from bench.methods.core.objective import Batch, Examples, Learner, Objective, example_losses
from bench.methods.core.setup import Setup
from bench.methods.core.stages import Checkpoint, Column, Model, Train


@dataclass(frozen=True)
class SelectiveMixup(Objective):
    passes = 2

    p_label: float
    groups: Column = GROUPS

    def partners(self, examples: Examples, rows: Tensor) -> Tensor:
        """For each of `rows`, a random example of another group that shares either the label or the attribute."""
        by_group, sizes, labels = _members(examples, self.groups)
        attributes, own = len(sizes) // labels, examples[self.groups][rows]
        label, attribute = own // attributes, own % attributes
        if torch.rand(()) < self.p_label:
            attribute = (attribute + torch.randint(1, attributes, own.shape)) % attributes
        else:
            label = (label + torch.randint(1, labels, own.shape)) % labels
        group = label * attributes + attribute
        return by_group[(sizes.cumsum(0) - sizes)[group] + torch.randint(2**62, own.shape) % sizes[group]]

    def training_outputs(self, learner: Learner, batch: Batch) -> Outputs:
        partners = self.partners(learner.examples, learner.rows)
        own, other = learner.encode(torch.cat([learner.rows, partners])).chunk(2)
        share = torch.distributions.Beta(2.0, 2.0).sample(partners.shape).to(own.device)
        outputs: Outputs = learner.head(mixed(own, other, share))
        return outputs | {"share": share, "partner_labels": learner.examples.labels[partners].to(own.device)}

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        of_partner = F.cross_entropy(outputs["logits"], outputs["partner_labels"], reduction="none")
        return (outputs["share"] * example_losses(outputs, batch) + (1 - outputs["share"]) * of_partner).mean()


def mixed(own: Tensor, other: Tensor, share: Tensor) -> Tensor:
    return share[:, None] * own + (1 - share[:, None]) * other


@lru_cache(maxsize=1)
def _members(examples: Examples, groups: Column) -> tuple[Tensor, Tensor, int]:
    """The examples in the order of their groups, each group's size, and the number of labels. Kept between steps."""
    return (
        examples[groups].argsort(stable=True),
        examples[groups].bincount(),
        int(examples.class_counts.count_nonzero()),
    )


@register("lisa")
@dataclass(frozen=True, kw_only=True)
class LISA(WithGroups):
    """Selective mixup: train on blends of two examples that differ in the attribute, or else in the label.

    The [CLS] vectors are blended. Groups are drawn equally, and each example's partner comes from the whole training
    set, so a step encodes twice the batch. The authors' code for CivilComments pairs examples within one group.
    """

    citation = "Yao et al. (2022)"

    p_label: float = setting(
        0.5, "Share of the batches whose pairs share the label", search=(0.0, 0.5, 1.0), ge=0, le=1
    )

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(SelectiveMixup(self.p_label), draw_by=InverseGroupSize().values)))
