from dataclasses import dataclass

from bench.extend import Method, Model, Setup, Unsuitable
from bench.methods.core.held_out import UNTOUCHED


@dataclass(frozen=True, kw_only=True)
class UntouchedModel(Method):
    """The fine-tuned classifier that the run starts from. It is in no group: `head=pretrained` adds its row."""

    name = "untouched"
    family = "baseline"

    def plan(self, setup: Setup) -> Model:
        if not setup.pretrained_head:
            raise Unsuitable("it is the classifier that --model names under --set head=pretrained")
        return Model(UNTOUCHED)
