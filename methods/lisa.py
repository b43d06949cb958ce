from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.methods.core.combining import Model
from bench.methods.core.groups import GROUPS, InverseGroupSize, WithGroups
from bench.methods.core.learner import Learner
from bench.methods.core.method import register, setting
from bench.methods.core.objective import Batch, Examples, Objective, draw_from_groups, members_of
from bench.methods.core.setup import Setup
from bench.methods.core.stages import Checkpoint, Column, Train


@dataclass(frozen=True)
class SelectiveMixup(Objective):
    passes = 2

    p_label: float
    groups: Column = GROUPS

    def partners(self, examples: Examples, rows: Tensor) -> Tensor:
        """For each of `rows`, a random example of another group that shares either the label or the attribute."""
        labels = int(examples.class_counts.count_nonzero())
        attributes, own = len(members_of(examples, self.groups)[1]) // labels, examples[self.groups][rows]
        label, attribute = own // attributes, own % attributes
        if torch.rand(()) < self.p_label:
            attribute = (attribute + torch.randint(1, attributes, own.shape)) % attributes
        else:
            label = (label + torch.randint(1, labels, own.shape)) % labels
        return draw_from_groups(examples, self.groups, label * attributes + attribute)

    def training_loss(self, learner: Learner, batch: Batch) -> Tensor:
        partners = self.partners(learner.examples, learner.rows)
        own, other = learner.encode(torch.cat([learner.rows, partners])).chunk(2)
        share = torch.distributions.Beta(2.0, 2.0).sample(partners.shape).to(own.device)
        logits = learner.head(mixed(own, other, share))["logits"]
        return mixed_loss(logits, batch.labels, learner.examples.labels[partners].to(own.device), share)


def mixed_loss(logits: Tensor, own: Tensor, other: Tensor, share: Tensor) -> Tensor:
    of_other, of_own = (F.cross_entropy(logits, labels, reduction="none") for labels in (other, own))
    return (share * of_own + (1 - share) * of_other).mean()


def mixed(own: Tensor, other: Tensor, share: Tensor) -> Tensor:
    return share[:, None] * own + (1 - share[:, None]) * other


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
