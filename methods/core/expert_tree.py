"""A tree of linear gates with linear experts at its leaves, and its fit by EM or by gradient ascent.

Depth 1 is the mixture of Jacobs et al. (1991), and greater depths are the hierarchy of Jordan and Jacobs (1994). All
weights are rows of one float64 matrix: first a row for each child of each inner node, breadth first, then a row for
each class of each leaf. Inside this module the example is the last axis, where softmaxes over few values are fastest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from bench.methods.core.heads import Outputs
from bench.methods.core.objective import membership
from bench.methods.core.refits import minimise

Algorithm = Literal["em", "gradient"]

INNER_ITERATIONS = 10
"""Of L-BFGS in each round. An M step need only improve, and more iterations do not save rounds."""
IN_USE_SHARE = 1e-3
"""The ridge makes an expert with less of the data uniform, which would cap every Argmin score at 1 / C."""


@dataclass(frozen=True)
class ExpertTree:
    depth: int
    branching: int
    classes: int

    @property
    def leaves(self) -> int:
        return int(self.branching**self.depth)

    @cached_property
    def paths(self) -> Tensor:
        """[edge, leaf]: 1 where the leaf lies below the edge."""
        spans = [self.branching**level for level in reversed(range(self.depth))]
        return torch.cat(
            [membership(torch.arange(self.leaves) // span, self.leaves // span).T for span in spans]
        ).double()

    @property
    def rows(self) -> int:
        return len(self.paths) + self.leaves * self.classes

    def log_probs(self, weights: Tensor, x: Tensor) -> Tensor:
        """[row, example]: each gate's and each expert's log-softmax."""
        gates, experts = (weights @ x.T).tensor_split([len(self.paths)])
        blocks = gates.unflatten(0, (-1, self.branching)), experts.unflatten(0, (-1, self.classes))
        return torch.cat([block.log_softmax(1).flatten(0, 1) for block in blocks])

    def outputs(self, weights: Tensor, x: Tensor) -> Outputs:
        """As a mixture head gives them, with log pi for the router's logits."""
        gates, experts = self.log_probs(weights, x).tensor_split([len(self.paths)])
        log_pi = gates.T @ self.paths.to(x.device)
        return {"router_logits": log_pi, "expert_logits": experts.T.unflatten(1, (-1, self.classes)).contiguous()}

    def expectation(self, weights: Tensor, x: Tensor, labels: Tensor) -> tuple[Tensor, float]:
        """The responsibilities [example, leaf], and the log-likelihood summed over the examples."""
        outputs = self.outputs(weights, x)
        joint = outputs["router_logits"] + outputs["expert_logits"][torch.arange(len(x)), :, labels]
        return joint.softmax(-1), float(joint.logsumexp(-1).sum())

    def targets(self, responsibilities: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """[row, example]: the mass that each row should predict, and the mass that reaches its gate or expert."""
        edges = self.paths @ responsibilities.T
        nodes = edges.unflatten(0, (-1, self.branching)).sum(1).repeat_interleave(self.branching, 0)
        leaves = responsibilities.T.repeat_interleave(self.classes, 0)
        gold = membership(labels, self.classes).T.repeat(self.leaves, 1)
        return torch.cat([edges, leaves * gold]), torch.cat([nodes, leaves])

    def completed(self, weights: Tensor, x: Tensor, targets: tuple[Tensor, Tensor]) -> tuple[float, Tensor]:
        """The expected complete log-likelihood and its gradient, which at the E step's weights is also that of LL."""
        wanted, reaching = targets
        log_probs = self.log_probs(weights, x)
        return float((wanted * log_probs).sum()), (wanted - reaching * log_probs.exp()) @ x


@dataclass(frozen=True, eq=False)
class TreeFit:
    weights: Tensor
    shares: Tensor
    """Each leaf's mean responsibility."""
    objectives: list[float]
    """F, at the start and after each round."""
    log_likelihoods: list[float]
    """LL / N, likewise."""
    converged: bool

    @property
    def in_use(self) -> Tensor:
        return self.shares >= min(IN_USE_SHARE, float(self.shares.max()))


@dataclass(frozen=True, kw_only=True)
class TreeFitter:
    """Maximises F = LL / N - (ridge / 2) ||weights||^2."""

    tree: ExpertTree
    ridge: float
    algorithm: Algorithm = "em"
    tolerance: float = 1e-6
    max_rounds: int = 100
    starts: int = 3

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator | None = None) -> TreeFit:
        # Identical experts never separate, so the starts are random.
        starts = 0.1 * torch.randn(self.starts, self.tree.rows, x.shape[1], dtype=x.dtype, generator=generator)
        return max((self._climb(start, x, labels) for start in starts), key=lambda fit: fit.objectives[-1])

    def _climb(self, weights: Tensor, x: Tensor, labels: Tensor) -> TreeFit:
        objectives: list[float] = []
        log_likelihoods = []
        while True:
            responsibilities, total = self.tree.expectation(weights, x, labels)
            log_likelihoods.append(total / len(x))
            objectives.append(total / len(x) - self._penalty(weights))
            converged = len(objectives) > 1 and objectives[-1] - objectives[-2] < self.tolerance
            if converged or len(objectives) > self.max_rounds:
                return TreeFit(weights, responsibilities.mean(0), objectives, log_likelihoods, converged)
            weights = self._round(weights, x, labels, self.tree.targets(responsibilities, labels))

    def _round(self, start: Tensor, x: Tensor, labels: Tensor, fixed: tuple[Tensor, Tensor]) -> Tensor:
        """With the targets fixed, the M step: independent regressions, solved as one sum. Else an ascent on F."""

        def cost(weights: Tensor) -> tuple[float, Tensor]:
            if self.algorithm == "em":
                value, gradient = self.tree.completed(weights, x, fixed)
            else:
                responsibilities, value = self.tree.expectation(weights, x, labels)
                _, gradient = self.tree.completed(weights, x, self.tree.targets(responsibilities, labels))
            return self._penalty(weights) - value / len(x), self.ridge * weights - gradient / len(x)

        return minimise(cost, start, INNER_ITERATIONS)

    def _penalty(self, weights: Tensor) -> float:
        return self.ridge / 2 * float(weights.square().sum())
