"""Intervals for shares of the examples, which also hold for few rows and for shares near 0 or 100."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bench.results.statistics import TAIL, Variance

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Share:
    """In percent."""

    value: float
    interval: tuple[float, float]
    rows: int


def share_of(hits: Mask, among: Mask, clusters: NDArray[Any], tail: float = TAIL) -> Share | None:
    """The masks are [example] or [seed, example]. None if some seed has no example to count.

    This is Clopper and Pearson's interval, on as many independent rows as would leave the same uncertainty (Korn and
    Graubard, 1998).
    """
    hits, among = np.atleast_2d(hits & among), np.atleast_2d(among)
    if not (sizes := among.sum(1, keepdims=True)).all():
        return None
    by_seed, codes = hits.sum(1, keepdims=True) / sizes, pd.factorize(clusters)[0]
    share, rows, members = float(by_seed.mean()), float(sizes.mean()), np.bincount(codes, among.mean(0))
    # The rows that are worth one: from 1 if a cluster's rows are independent, to this if they all answer alike.
    inflation = max(float(np.square(members).sum()) / rows, 1)
    if independent := share * (1 - share) / rows:
        if (count := np.count_nonzero(members)) > 1:
            residuals = np.bincount(codes, ((hits - by_seed * among) / sizes).mean(0))
            clustered = float(np.square(residuals).sum()) * count / (count - 1)
            inflation = min(max(clustered / independent, 1), inflation)
        if len(by_seed) > 1:
            seeds = Variance(float(by_seed.var(ddof=1)) / len(by_seed), len(by_seed) - 1)
            inflation += (seeds.reach(tail) / float(special.ndtri(tail))) ** 2 / independent
    yes, no = share * rows / inflation, (1 - share) * rows / inflation
    low = float(special.betaincinv(yes, no + 1, tail)) if yes else 0.0
    high = float(special.betaincinv(yes + 1, no, 1 - tail)) if no else 1.0
    return Share(100 * share, (100 * low, 100 * high), round(rows))


def weighted_sum(terms: Sequence[tuple[float, Share]]) -> Share:
    """Of independent shares, with the interval that theirs imply (Zou, Huang and Zhang, 2009)."""
    value = sum(weight * share.value for weight, share in terms)
    reaches = [sorted(weight * (end - share.value) for end in share.interval) for weight, share in terms]
    below, above = (math.hypot(*side) for side in zip(*reaches, strict=True))
    return Share(value, (value - below, value + above), sum(share.rows for _, share in terms))
