from dataclasses import dataclass

from bench.methods.core import Checkpoint, Method, Model, Setup, blend, register, setting
from bench.methods.erm import erm


@register("wise_ft")
@dataclass(frozen=True, kw_only=True)
class WiSEFT(Method):
    """Average the weights of the `erm` model with the pretrained ones.

    The original also averages CLIP's zero-shot head. A text encoder has none, so ERM's head is kept, except under
    `head=pretrained`. The authors score each `alpha` on the OOD sets too; expect ID dev to favour the largest.
    """

    citation = "Wortsman et al. (2022)"
    acts_on_the_encoder = True

    alpha: float = setting(0.5, "Share of the fine-tuned weights; 1 is ERM", search=(0.5, 0.7, 0.9), ge=0, le=1)

    def plan(self, setup: Setup) -> Model:
        return Model(blend(Checkpoint(erm()), backbone_share=1 - self.alpha))
