"""Mixtures of linear experts as stand-alone classifiers. These two classes are public API."""

from typing import Any, Literal, Self, get_args

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from bench.methods.core import mixture
from bench.methods.core.expert_tree import Algorithm, ExpertTree, TreeFit, TreeFitter

__all__ = ["HierarchicalMixtureOfExperts", "LinearMixtureOfExperts"]

Array = NDArray[np.float64]
RuleName = Literal["mixture", "uniform", "argmin"]

RULES = {"mixture": mixture.routed, "uniform": mixture.uniform, "argmin": mixture.argmin}


class HierarchicalMixtureOfExperts:
    """A tree of linear softmax gates over linear softmax experts (Jordan and Jacobs, 1994).

    `fit` maximises the mean log-likelihood less `ridge` / 2 times the squared weights, intercepts included. It keeps
    the best of `starts` random starts, each ending when a round gains less than `tolerance` or after `max_rounds`.
    A round is 10 L-BFGS iterations in float64: under the `algorithm` "em" on the M step's weighted regressions, and
    under "gradient" on the objective itself. Neither ever lowers the objective. Bad options or data raise `ValueError`.

    After `fit`, these hold the start that was kept:

    - `classes_`, the labels in the order of the columns of `predict_proba`;
    - `objective_trace_` and `log_likelihood_trace_`, at first and after each round. With a ridge, only the objective is
      sure not to fall;
    - `converged_`, whether `tolerance` ended it;
    - `gate_weights_` as [node, child, feature], breadth first, and `expert_weights_` as [expert, class, feature].
    """

    def __init__(
        self,
        depth: int = 2,
        branching: int = 2,
        *,
        ridge: float = 1e-3,
        algorithm: Algorithm = "em",
        tolerance: float = 1e-6,
        max_rounds: int = 100,
        starts: int = 3,
        fit_intercept: bool = True,
        seed: int = 0,
    ) -> None:
        counts = {"depth": depth, "branching or experts": branching, "max_rounds": max_rounds, "starts": starts}
        for name, count in counts.items():
            if not isinstance(count, int | np.integer) or count < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}")
        if not (0 <= ridge < np.inf and tolerance >= 0):
            raise ValueError(f"ridge and tolerance must be at least 0, not {ridge!r} and {tolerance!r}")
        if algorithm not in get_args(Algorithm):
            raise ValueError(f"algorithm must be 'em' or 'gradient', not {algorithm!r}")
        self.depth, self.branching, self.ridge, self.algorithm = depth, branching, ridge, algorithm
        self.tolerance, self.max_rounds, self.starts = tolerance, max_rounds, starts
        self.fit_intercept, self.seed = fit_intercept, seed
        self._fitted: tuple[ExpertTree, TreeFit] | None = None

    def fit(self, x: ArrayLike, y: ArrayLike) -> Self:
        """`x` is [example, feature], best standardised, and `y` holds a label of any sortable type for each row."""
        inputs = self._inputs(x)
        classes = np.unique(_labels(y, len(inputs)))
        if len(classes) < 2:
            raise ValueError("y needs at least two different labels")
        tree = ExpertTree(self.depth, self.branching, len(classes))
        fitter = TreeFitter(
            tree=tree,
            ridge=self.ridge,
            algorithm=self.algorithm,
            tolerance=self.tolerance,
            max_rounds=self.max_rounds,
            starts=self.starts,
        )
        fit = fitter.fit(inputs, _indices(y, len(inputs), classes), torch.Generator().manual_seed(self.seed))
        self._fitted, self.classes_ = (tree, fit), classes
        gates, experts = fit.weights.tensor_split([len(tree.paths)])
        self.gate_weights_: Array = gates.unflatten(0, (-1, tree.branching)).numpy()
        self.expert_weights_: Array = experts.unflatten(0, (-1, tree.classes)).numpy()
        self.objective_trace_, self.log_likelihood_trace_ = np.array(fit.objectives), np.array(fit.log_likelihoods)
        self.converged_ = fit.converged
        return self

    def predict_proba(self, x: ArrayLike, rule: RuleName = "mixture") -> Array:
        """[example, class], in the order of `classes_`. Rows sum to 1.

        `rule` is "mixture", "uniform" or "argmin". The last two skip experts with under 0.1% of the responsibility.
        """
        if rule not in RULES:
            raise ValueError(f"rule must be one of {', '.join(RULES)}, not {rule!r}")
        tree, fit, inputs = self._prepared(x)
        scores = RULES[rule]({**tree.outputs(fit.weights, inputs), "in_use": fit.in_use[None]})
        return F.normalize(scores.clamp_min(1e-300), p=1, eps=0).numpy()

    def predict(self, x: ArrayLike, rule: RuleName = "mixture") -> NDArray[Any]:
        best = np.asarray(self.predict_proba(x, rule).argmax(1))
        return self.classes_.take(best)

    def gate_proba(self, x: ArrayLike) -> Array:
        """[example, expert]: each expert's weight before the label is known."""
        tree, fit, inputs = self._prepared(x)
        return mixture.routes(tree.outputs(fit.weights, inputs)).numpy()

    def responsibilities(self, x: ArrayLike, y: ArrayLike) -> Array:
        """[example, expert]: each expert's weight given the label."""
        return self._expectation(x, y)[0].numpy()

    def log_likelihood(self, x: ArrayLike, y: ArrayLike) -> float:
        """The mean over the examples, without the ridge."""
        responsibilities, total = self._expectation(x, y)
        return total / len(responsibilities)

    def _expectation(self, x: ArrayLike, y: ArrayLike) -> tuple[Tensor, float]:
        tree, fit, inputs = self._prepared(x)
        return tree.expectation(fit.weights, inputs, _indices(y, len(inputs), self.classes_))

    def _prepared(self, x: ArrayLike) -> tuple[ExpertTree, TreeFit, Tensor]:
        if self._fitted is None:
            raise ValueError("call fit first")
        (tree, fit), inputs = self._fitted, self._inputs(x)
        given, fitted = (values.shape[1] - self.fit_intercept for values in (inputs, fit.weights))
        if given != fitted:
            raise ValueError(f"x has {given} feature(s), but the model was fitted on {fitted}")
        return tree, fit, inputs

    def _inputs(self, x: ArrayLike) -> Tensor:
        inputs = torch.from_numpy(np.asarray(x, dtype=np.float64).copy())
        if inputs.ndim != 2 or not inputs.numel() or not inputs.isfinite().all():
            raise ValueError("x must be a non-empty [example, feature] table of finite numbers")
        return F.pad(inputs, (0, int(self.fit_intercept)), value=1.0)


class LinearMixtureOfExperts(HierarchicalMixtureOfExperts):
    """One linear softmax gate over `experts` linear softmax experts (Jacobs et al., 1991): the tree of depth 1."""

    def __init__(self, experts: int = 5, **options: Any) -> None:
        super().__init__(1, experts, **options)


def _labels(y: ArrayLike, rows: int) -> NDArray[Any]:
    labels = np.asarray(y)
    if labels.shape != (rows,):
        raise ValueError(f"y must hold one label for each of the {rows} rows of x, but its shape is {labels.shape}")
    if any(label is None or label != label for label in labels.tolist()):
        raise ValueError("y has a missing label")
    return labels


def _indices(y: ArrayLike, rows: int, classes: NDArray[Any]) -> Tensor:
    labels, index = _labels(y, rows).tolist(), {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in labels if label not in index]:
        raise ValueError(f"the label {unknown[0]!r} was not seen in fit")
    return torch.tensor([index[label] for label in labels])
