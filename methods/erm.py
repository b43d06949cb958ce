from dataclasses import dataclass
from typing import ClassVar

from bench.methods.core.combining import Model
from bench.methods.core.method import Family, Method, register
from bench.methods.core.objective import CrossEntropy
from bench.methods.core.setup import Setup
from bench.methods.core.stages import Checkpoint, Train


def erm() -> Train:
    """The stage that other methods use as their teacher, identifier or encoder."""
    return Train(CrossEntropy(), log_train=True)


@register("erm", aliases=("bert",))
@dataclass(frozen=True, kw_only=True)
class ERM(Method):
    """Empirical risk minimisation: plain fine-tuning with cross-entropy, and the baseline."""

    citation = "The recipe of Honda et al. (TACL 2024)"
    family: ClassVar[Family] = "baseline"
    in_paper = True

    def plan(self, setup: Setup) -> Model:
        return Model(Checkpoint(erm()))
