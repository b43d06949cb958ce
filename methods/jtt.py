from dataclasses import dataclass

import torch
from torch import Tensor

from bench.methods.core.heads import Outputs
from bench.methods.core.method import ConfigError, Method, Setup, register, setting
from bench.methods.core.objective import Batch, Diagnostics, Examples, Objective, example_losses, percent
from bench.methods.core.search import Space
from bench.methods.core.stages import Checkpoint, Column, Derive, Model, Train
from bench.methods.erm import erm


@dataclass(frozen=True)
class ErrorSet(Derive):
    logits: Column

    def compute(self, examples: Examples) -> tuple[Tensor, Diagnostics]:
        wrong = examples[self.logits].argmax(-1) != examples.labels
        return wrong, {"error_set_size": int(wrong.sum()), "error_set_share": percent(wrong)}


@dataclass(frozen=True)
class UpweightErrors(Objective):
    wrong: Column
    lambda_up: float

    def loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        losses = example_losses(outputs, batch)
        return torch.where(batch[self.wrong], self.lambda_up * losses, losses).mean()


@register("jtt")
@dataclass(frozen=True, kw_only=True)
class JTT(Method):
    """Just Train Twice (Liu et al., 2021): upweight what a briefly trained model gets wrong."""

    lambda_up: float = setting(10.0, "Weight of the identifier's errors; 1 is ERM", search=(2.0, 5.0, 10.0, 20.0), gt=0)
    identifier_epochs: int = setting(1, "The epoch of ERM whose errors are upweighted", search=(1, 2), ge=1)

    def plan(self, setup: Setup) -> Model:
        if self.identifier_epochs > setup.epochs:
            raise ConfigError(
                f"jtt.identifier_epochs is {self.identifier_epochs}, but ERM trains for {setup.epochs} epoch(s). "
                "Lower it or raise epochs."
            )
        errors = ErrorSet(erm().train_logits(self.identifier_epochs))
        return Model(Checkpoint(Train(UpweightErrors(errors.values, self.lambda_up))))

    @classmethod
    def space(cls, setup: Setup) -> Space:
        space = super().space(setup)
        return {**space, "identifier_epochs": [epoch for epoch in space["identifier_epochs"] if epoch <= setup.epochs]}
