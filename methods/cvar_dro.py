from dataclasses import dataclass

from torch import Tensor

from bench.methods.core import (
    Batch,
    Checkpoint,
    Method,
    Model,
    Objective,
    Outputs,
    Setup,
    Train,
    example_losses,
    register,
    setting,
)


@dataclass(frozen=True)
class WorstShare(Objective):
    alpha: float

    def weights(self, losses: Tensor) -> Tensor:
        """1 / (alpha M) for the largest losses, with the remainder for the next one."""
        rank = losses.argsort(descending=True, stable=True).argsort().to(losses.dtype)
        tail = self.alpha * len(losses)
        return (tail - rank).clamp(0, 1) / tail

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        losses = example_losses(outputs, batch)
        return (self.weights(losses) * losses).sum()


@register("cvar_dro")
@dataclass(frozen=True, kw_only=True)
class CVaRDRO(Method):
    """CVaR DRO: minimise the mean loss of the hardest share of each batch.

    Where the share of errors nears `alpha`, uniform predictions are optimal; such a run is flagged as at chance.
    """

    citation = "Levy et al. (2020)"

    alpha: float = setting(0.1, "Share of the batch that counts; 1 is ERM", search=(0.1, 0.2, 0.5, 0.8), gt=0, le=1)

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(Train(WorstShare(self.alpha))))
