"""Full-batch fits of small convex models, by SciPy's L-BFGS-B on gradients that torch computes in float64."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

ABSENT_LOGIT = -1e4
"""For a class with no example: never predicted, yet finite."""


@cache
def _thread_pools() -> Any:
    """None on a bare image that lacks the library, where the solvers are only slower."""
    return import_module("threadpoolctl").ThreadpoolController() if find_spec("threadpoolctl") else None


def minimise(
    value_and_gradient: Callable[[Tensor], tuple[float, Tensor]],
    start: Tensor,
    iterations: int,
    lower_bounds: Tensor | None = None,
) -> Tensor:
    """The result is never worse than `start`. All tensors have its shape."""
    from scipy.optimize import Bounds, minimize  # takes half a second, and most workers never need it

    def on_arrays(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = value_and_gradient(torch.tensor(point).view_as(start))
        return value, gradient.flatten().numpy()

    bounds = None if lower_bounds is None else Bounds(lower_bounds.flatten().numpy())
    # SciPy's own vectors are short, and its idle threads would spin against torch's.
    with pools.limit(limits=1, user_api="blas") if (pools := _thread_pools()) else nullcontext():
        result = minimize(
            on_arrays,
            start.flatten().numpy(),
            method="L-BFGS-B",
            jac=True,
            bounds=bounds,
            options={"maxiter": iterations},
        )
    return torch.tensor(result.x).view_as(start)


def logistic_regression(features: Tensor, labels: Tensor, classes: int, l1: float) -> tuple[Tensor, Tensor]:
    """Weights [class, feature] and biases that minimise the class-balanced mean CE + l1 * sum|W|."""
    present, targets, counts = labels.unique(return_inverse=True, return_counts=True)
    inputs = F.pad(features.double(), (0, 1), value=1.0)
    gold, shares = F.one_hot(targets), 1 / (len(present) * counts.double()[targets, None])
    penalty = F.pad(torch.full_like(inputs[0, 1:], l1), (0, 1))

    def objective(parts: Tensor) -> tuple[float, Tensor]:
        """W is a difference of two non-negative parts, which makes its L1 norm smooth."""
        log_probs = (inputs @ (parts[0] - parts[1]).T).log_softmax(-1)
        gradient = (shares * (log_probs.exp() - gold)).T @ inputs
        value = (penalty * parts).sum() - (shares * gold * log_probs).sum()
        return float(value), torch.stack([penalty + gradient, penalty - gradient])

    zeros = inputs.new_zeros(2, len(present), inputs.shape[1])
    positive, negative = minimise(objective, zeros, iterations=1000, lower_bounds=zeros)
    solution = F.pad(inputs.new_zeros(classes, features.shape[1]), (0, 1), value=ABSENT_LOGIT)
    solution[present] = positive - negative
    return solution[:, :-1], solution[:, -1]
