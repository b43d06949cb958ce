from dataclasses import dataclass, replace

from bench.extend import Model, Setup, register, setting
from bench.methods.core import mixture
from bench.methods.linear_moe import ClassicalMixture


@register("hme")
@dataclass(frozen=True, kw_only=True)
class HME(ClassicalMixture):
    """Hierarchical mixture of experts: a soft decision tree of linear gates, with linear experts as its leaves.

    Its inputs, fit and rules are those of `linear_moe`.
    """

    citation = "Jordan and Jacobs (1994)"

    depth: int = setting(2, "Levels of gates; 1 is `linear_moe`", search=(2, 3), ge=1, le=4)
    branching: int = setting(2, "Children of each gate", search=(2, 3), ge=2, le=8)
    rho: float = setting(1e-3, "Weight of the ridge penalty", ge=0)

    def plan(self, setup: Setup) -> Model:
        return self.model(self.depth, self.branching, setup)


@register("hme_uniform", parent=HME)
class HMEUniform(HME):
    """The `hme` model, averaging its leaves equally."""

    def plan(self, setup: Setup) -> Model:
        return replace(super().plan(setup), rule=mixture.uniform)


@register("hme_argmin", parent=HME)
class HMEArgmin(HME):
    """The `hme` model, scoring each class by its least favourable leaf."""

    def plan(self, setup: Setup) -> Model:
        return replace(super().plan(setup), rule=mixture.argmin)
