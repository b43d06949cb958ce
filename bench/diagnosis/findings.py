"""What a probe returns, and the tests that every probe shares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from bench.results.auroc import Floats, Labels

Kind = Literal["token", "text_alone", "overlap", "negation", "length", "metadata", "duplicate"]
Mask = NDArray[np.bool_]

ALPHA = 0.005
"""For the words together, and again for the small models together. Data with no shortcut passes 99 times in 100."""
NO_LABEL = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Finding:
    kind: Kind
    column: str
    feature: str
    label: str
    """The label that the shortcut points to."""
    coverage: float
    """The share of the rows in which it points there."""
    strength: float
    """Its correlation with the labels, from 0 to 1."""
    label_shares: dict[str, float]
    """Among the covered rows."""
    base_rate: float
    """The label's share of all rows."""
    split: Literal["train", "dev"]
    """Where those shares were measured."""
    z: float
    p_adjusted: float
    examples: list[dict[str, Any]]
    description: str
    points_to: Callable[[Mask], Labels] = field(repr=False)
    """Given the training rows that it may learn from, the label it gives each training row, or `NO_LABEL`."""

    def as_data(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "points_to"}


def z_scores(hits: NDArray[Any], covered: NDArray[Any], base_rate: NDArray[Any]) -> Floats:
    """How far a label's share of the covered rows lies above its base rate (Gardner et al., 2021)."""
    return np.asarray((hits - covered * base_rate) / np.sqrt(covered * base_rate * (1 - base_rate)), np.float64)


def p_values(hits: NDArray[Any], covered: NDArray[Any], with_label: NDArray[Any], rows: int) -> Floats:
    """One-sided. The z-test errs on rare words and rare labels, so the exact test must agree where it would pass."""
    p: Floats = stats.norm.sf(z_scores(hits, covered, with_label / rows))
    low = p < ALPHA
    exact = np.exp(stats.hypergeom.logsf(hits[low] - 1, rows, with_label[low], covered[low]))
    p[low] = np.maximum(p[low], exact)
    return p
