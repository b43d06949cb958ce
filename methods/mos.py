"""Honda, Oka, Zhang and Mita (TACL 2024), "Not Eliminate but Aggregate".

Experts are trained to take different examples. Out of distribution the router cannot be trusted, so two post-hoc
rules decide without it. All three methods read one trained model.
"""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor, nn

from bench.methods.core import mixture
from bench.methods.core.heads import Outputs
from bench.methods.core.method import Method, Setup, number, register, setting
from bench.methods.core.objective import Batch, Diagnostics, Objective, at_gold
from bench.methods.core.search import Search, Space, best_of, candidates
from bench.methods.core.stages import Checkpoint, Model, Train


def classification_loss(outputs: Outputs, labels: Tensor) -> Tensor:
    """L_C."""
    return -(at_gold(mixture.routed(outputs), labels) + 1e-8).log().mean()


@dataclass(frozen=True)
class MixtureOfSoftmaxes(Objective):
    experts: int
    lambda_: float
    ell: int
    penalty: mixture.PenaltyForm

    def head(self, width: int, classes: int) -> nn.Module:
        return mixture.MixtureHead(width, classes, self.experts)

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        penalty = mixture.blockwise_penalty(mixture.routes(outputs), self.ell, self.penalty)
        return classification_loss(outputs, batch.labels) + self.lambda_ * penalty

    def scores(self, outputs: Outputs) -> Tensor:
        return mixture.routed(outputs)

    def diagnose(self, outputs: Outputs, labels: Tensor) -> Diagnostics:
        pi = mixture.routes(outputs)
        return {
            "L_C": float(classification_loss(outputs, labels)),
            "L_R": mixture.shift_statistic(pi, self.ell),
            # A collapsed router also has L_R = 0; only its mean weights give it away.
            "mean_router_weights": pi.mean(0).tolist(),
        }


@register("mos")
@dataclass(frozen=True, kw_only=True)
class MoS(Method):
    """Mixture of softmaxes (Honda et al., 2024), deciding with its router."""

    selection = "L_C + L_R on ID dev"

    experts: int = setting(10, "Number of experts, K", search=(5, 10, 15), by_task={"qqp": 15}, ge=1)
    lambda_: float = setting(
        0.5, "Weight of the router penalty", search=(0.0, 0.5, 1.0), by_task={"qqp": 1.0, "fever": 1.0}, ge=0
    )
    ell: int = setting(8, "Nearest neighbours that the penalty spares, in a block of 32", ge=0)
    penalty: mixture.PenaltyForm = setting("released", "`released` (the authors' code) or `published` (their Eq. 10)")

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(MixtureOfSoftmaxes(self.experts, self.lambda_, self.ell, self.penalty))))

    def merit(self, dev: Diagnostics) -> float:
        penalty = 0.0 if dev["L_R"] is None else number(dev, "L_R")  # undefined below 32 dev examples
        return -(number(dev, "L_C") + penalty)

    def search(self, space: Space, budget: int) -> Search[Self]:
        """K without the penalty, then lambda at the best K. Under five trials both stages shrink."""
        if "lambda_" not in space:
            return (yield from super().search(space, budget))
        lowest, *higher = sorted(space["lambda_"])
        others = {name: values for name, values in space.items() if name != "lambda_"}
        first = candidates(replace(self, lambda_=lowest), others, budget - min(len(higher), budget // 2))
        best = yield from best_of(first)
        higher.sort(key=lambda value: value != self.lambda_)  # a short search still tries the default
        second = [replace(best, lambda_=value) for value in higher[: budget - len(first)]]
        return (yield from best_of([best, *second]))


@register("mos_uniform", parent=MoS)
class MoSUniform(MoS):
    """The `mos` model, averaging its experts equally."""

    def plan(self, setup: Setup) -> Model:
        return replace(super().plan(setup), rule=mixture.uniform)


@register("mos_argmin", parent=MoS)
class MoSArgmin(MoS):
    """The `mos` model, scoring each class by its least favourable expert."""

    def plan(self, setup: Setup) -> Model:
        return replace(super().plan(setup), rule=mixture.argmin)
