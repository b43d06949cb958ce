"""Which test compares two methods, and the families within which Holm's correction runs."""

from collections.abc import Mapping
from dataclasses import dataclass

from bench.results import statistics
from bench.results.sources import Seeds
from bench.results.statistics import ALPHA, Comparison

Pair = tuple[str, str]
"""(method, what it is compared with)"""


@dataclass(frozen=True)
class Test:
    comparison: Comparison
    p_holm: float | None
    family_size: int

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA

    @property
    def detectable_holm(self) -> float | None:
        """At the level of Holm's first step."""
        return self.comparison.detectable(ALPHA / max(self.family_size, 1))


Tests = dict[Pair, Test]


def family(comparisons: Mapping[Pair, Comparison]) -> Tests:
    """Only the comparisons that have a p-value count towards its size."""
    p_values = {pair: comparison.p for pair, comparison in comparisons.items() if comparison.p is not None}
    adjusted = dict(zip(p_values, statistics.holm(list(p_values.values())), strict=True))
    return {pair: Test(comparison, adjusted.get(pair), len(adjusted)) for pair, comparison in comparisons.items()}


def paired_seeds(ours: Seeds, theirs: Seeds) -> list[int]:
    """The common seeds, if checksums show shared weights in each. An equal seed or a shared teacher is not enough."""
    records = {seed: (ours[seed].record, theirs[seed].record) for seed in ours if seed in theirs}
    shared = all(first and second and first.shares_weights_with(second) for first, second in records.values())
    return list(records) if shared else []


def compare(ours: Seeds, theirs: Seeds) -> Comparison:
    is_paired, first, second = _sides(ours, theirs)
    return statistics.paired(first, second) if is_paired else statistics.welch(first, second)


def spreads(ours: Seeds, theirs: Seeds) -> list[float]:
    """The standard deviations that the variance of `compare` is made of. Empty if a side has one seed."""
    is_paired, first, second = _sides(ours, theirs)
    samples = [[value - other for value, other in zip(first, second, strict=True)]] if is_paired else [first, second]
    return [statistics.sample_std(sample) or 0 for sample in samples] if min(map(len, samples)) > 1 else []


def _sides(ours: Seeds, theirs: Seeds) -> tuple[bool, list[float], list[float]]:
    common = paired_seeds(ours, theirs)
    first, second = ([side[seed].value for seed in common or side] for side in (ours, theirs))
    return bool(common), first, second
