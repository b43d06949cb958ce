"""Run with: bench run --plugin examples/cosine.py --methods erm,cosine,cosine_centred"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.extend import Checkpoint, CrossEntropy, FittedRule, Method, Model, Outputs, Setup, Train, register, setting


class CosineHead(nn.Module):
    def __init__(self, width: int, classes: int, scale: float) -> None:
        super().__init__()
        self.prototypes, self.scale = nn.Parameter(torch.randn(classes, width) / width**0.5), scale

    def forward(self, pooled: Tensor) -> Outputs:
        return {"logits": self.scale * F.normalize(pooled) @ F.normalize(self.prototypes).T}


@dataclass(frozen=True)
class CosineLoss(CrossEntropy):
    scale: float

    def head(self, width: int, classes: int) -> nn.Module:
        return CosineHead(width, classes, self.scale)


@dataclass(frozen=True)
class CentreOnDev(FittedRule):
    def fit(self, dev: Outputs, labels: Tensor) -> dict[str, Tensor]:
        by_label = [dev["logits"][labels == label].mean(0) for label in labels.unique()]
        return {"centre": torch.stack(by_label).mean(0)}

    def scores(self, outputs: Outputs, fitted: dict[str, Tensor]) -> Tensor:
        return (outputs["logits"] - fitted["centre"]).softmax(-1)


@register("cosine")
@dataclass(frozen=True, kw_only=True)
class Cosine(Method):
    """Score each class by the angle between the pooled vector and the class's prototype."""

    scale: float = setting(8.0, "Multiplies the cosines", search=(4.0, 8.0, 16.0), gt=0)

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(CosineLoss(self.scale))))


@register("cosine_centred", parent=Cosine)
class CosineCentred(Cosine):
    """The `cosine` model, with each logit centred on its class-balanced mean over ID dev."""

    def plan(self, setup: Setup) -> Model:
        return replace(super().plan(setup), rule=CentreOnDev())
