from dataclasses import dataclass

from torch import nn

from bench.extend import Checkpoint, Method, Model, Setup, register, setting
from bench.methods.core.method import inherited
from bench.methods.core.stages import Features, FitLastLayer
from bench.methods.eiil import EIIL, EnvironmentLayers, InvariantLayers


@dataclass(frozen=True)
class AddInvariantLayers(InvariantLayers):
    def layer_to_refit(self, trained: nn.Module, width: int, classes: int) -> nn.Module:
        assert isinstance(trained, EnvironmentLayers)
        return EnvironmentLayers(width, classes, self.environments, frozen=trained.weight)


@register("bai")
@dataclass(frozen=True, kw_only=True)
class BAI(Method):
    """Bottom-up automatic intervention: freeze the `eiil` model, and add last layers for a coarser split.

    There is one such round, on cached features, and its split comes from the same ERM logits as the first. Its search
    starts from the winner of `eiil`'s, so it rests on two budgets.
    """

    citation = "Yu et al. (2022)"
    in_paper = True
    published = EIIL.published

    lambda_: float = setting(1e2, "Weight of the layers' disagreement", search=(1e1, 1e2, 1e3), ge=0)
    environments: int = setting(2, "Number of coarse environments", ge=2)
    eiil_lambda: float = inherited(EIIL, "lambda_")
    eiil_environments: int = inherited(EIIL, "environments")
    eiil_inference_steps: int = inherited(EIIL, "inference_steps")

    def plan(self, setup: Setup) -> Model:
        fine = EIIL(
            lambda_=self.eiil_lambda, environments=self.eiil_environments, inference_steps=self.eiil_inference_steps
        )
        objective = AddInvariantLayers(fine.infer(self.environments, setup), self.environments, self.lambda_)
        refit = FitLastLayer(objective, features=Features(fine.plan(setup).checkpoint))
        return Model(Checkpoint(self.under_recipe(refit, setup)))
