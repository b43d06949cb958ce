"""The recipes of the baselines' released code, with which the rows of Honda et al. (2024) were produced."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from bench.methods.core.setup import Setup
from bench.methods.core.stages import Conventions, Fit

F = TypeVar("F", bound=Fit)


@dataclass(frozen=True, kw_only=True)
class PublishedRecipe:
    lr: float
    lr_by_task: Mapping[str, float] = field(default_factory=dict)
    batch_size: int
    epochs: int | None = None
    steps: int | None = None
    checks: int | None = None
    conventions: Conventions

    def applied_to(self, stage: F, setup: Setup) -> F:
        """Exact under the `paper` profile on official data, and scaled like any other value elsewhere."""
        steps = self.steps and setup.scaled_steps(self.steps)
        return replace(
            stage,
            lr=setup.scaled_lr(self.lr_by_task.get(setup.published_as, self.lr)),
            batch_size=self.batch_size,
            epochs=self.epochs and setup.scaled_epochs(self.epochs),
            steps=steps,
            checks=self.checks and min(self.checks, steps or self.checks, setup.scaled_epochs(self.checks)),
            conventions=self.conventions,
        )


SUBPOPBENCH = PublishedRecipe(
    lr=1e-5,
    batch_size=32,
    steps=30_001,
    checks=30,
    conventions=Conventions(warmup=0.0, weight_decay=0.0, clip=1.0, pooler=True, dropout=0.5),
)
