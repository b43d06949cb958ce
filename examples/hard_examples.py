"""Run with: bench run --plugin examples/hard_examples.py --methods erm,hard_examples"""

from dataclasses import dataclass

from torch import Tensor

from bench import extend
from bench.extend import Checkpoint, Column, CrossEntropy, Diagnostics, Examples, Model, Setup, Train, setting


@dataclass(frozen=True)
class Difficulty(extend.Derive):
    logits: Column
    floor: float

    def compute(self, examples: Examples) -> tuple[Tensor, Diagnostics]:
        miss = 1 - extend.at_gold(examples[self.logits].softmax(-1), examples.labels)
        return self.floor + miss, {"mean_miss": float(miss.mean())}


@extend.register("hard_examples")
@dataclass(frozen=True, kw_only=True)
class HardExamples(extend.Method):
    """Train a second model, and draw more often the examples that ERM was unsure of after one epoch."""

    floor: float = setting(0.1, "Sampling weight of the easiest examples", search=(0.03, 0.1, 0.3), gt=0)

    def plan(self, setup: Setup) -> Model:
        weights = Difficulty(extend.erm().train_logits(1), self.floor).values
        return Model(Checkpoint(Train(CrossEntropy(), draw_by=weights)))
