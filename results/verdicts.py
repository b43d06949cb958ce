"""Does a method help on a split? It must beat the baseline, and also its own placebo."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from bench.results import statistics
from bench.results.comparisons import Test
from bench.results.statistics import ALPHA, Comparison

Word = Literal["helps", "placebo", "hurts", "unchecked", "unresolved", "no signal"]
MOST_SEEDS = 100
"""Above this, reports say only that a difference needs more."""


@dataclass(frozen=True)
class Claim:
    """A method's gain on one split, and what there is to check it with."""

    test: Test
    """Against the baseline."""
    spreads: Sequence[float]
    """The standard deviations over seeds that the variance of that test is made of."""
    checked: Sequence[tuple[float, float, float]]
    """The scores of the method, its placebo and the baseline, in each seed that has all three."""


@dataclass(frozen=True)
class Verdict:
    gain: float
    placebo_gain: float | None
    net_gain: float | None
    net_gain_interval: tuple[float, float] | None
    p: float | None
    """The larger of the gain's and the net gain's."""
    p_holm: float | None
    verdict: Word
    seeds_needed: int | None
    """For `unresolved`. None where there is no spread to go by, or no difference."""
    placebo_seeds: int

    @property
    def merit(self) -> float | None:
        """What ranks a method: the smaller of its gain and its net gain."""
        return None if self.net_gain is None else min(self.gain, self.net_gain)


def judge(claims: Mapping[str, Claim], *, signal: bool, at_chance: Collection[str] = ()) -> dict[str, Verdict]:
    """The claims on one split are one Holm family.

    `at_chance` names the methods with a seed that is at chance on dev, or that failed through their own fault.
    """
    nets = {name: _net_gain(claim) for name, claim in claims.items()}
    both = {name: (claims[name].test.comparison.p, net.p if net else None) for name, net in nets.items()}
    p_values = {name: max(gain, net) for name, (gain, net) in both.items() if gain is not None and net is not None}
    adjusted = dict(zip(p_values, statistics.holm(list(p_values.values())), strict=True))
    verdicts = {}
    for name, claim in claims.items():
        net, gain = nets[name], claim.test.comparison.diff
        free = fmean(placebo - base for _, placebo, base in claim.checked) if net else None
        word = _word(claim.test, net, free, adjusted.get(name)) if signal else "no signal"
        verdicts[name] = Verdict(
            gain=gain,
            placebo_gain=free,
            net_gain=net.diff if net else None,
            net_gain_interval=net.interval if net else None,
            p=p_values.get(name),
            p_holm=adjusted.get(name),
            verdict="unchecked" if word == "helps" and name in at_chance else word,
            seeds_needed=_seeds_needed(claim, net, free) if word == "unresolved" else None,
            placebo_seeds=len(claim.checked),
        )
    return verdicts


def _net_gain(claim: Claim) -> Comparison | None:
    return statistics.paired(*list(zip(*claim.checked, strict=True))[:2]) if claim.checked else None


def _word(test: Test, net: Comparison | None, placebo_gain: float | None, p_holm: float | None) -> Word:
    gain = test.comparison.diff
    if net and min(gain, net.diff) > 0 and p_holm is not None and p_holm < ALPHA:
        return "helps"
    if not test.significant:
        return "unresolved"
    if gain < 0:
        return "hurts"
    if placebo_gain is not None and placebo_gain >= gain / 2:
        return "placebo"
    return "unchecked" if net is None or net.note == statistics.TOO_FEW_SEEDS else "unresolved"


def _seeds_needed(claim: Claim, net: Comparison | None, placebo_gain: float | None) -> int | None:
    """A gain that is mostly the placebo's, or a loss, is settled by the gain's test. Any other must pass both."""
    gain, alpha = claim.test.comparison.diff, ALPHA / max(claim.test.family_size, 1)
    effects = [(gain, claim.spreads)]
    if net and placebo_gain is not None and gain > 0 and placebo_gain < gain / 2 and len(claim.checked) > 1:
        effects.append((net.diff, [statistics.sample_std([own - free for own, free, _ in claim.checked]) or 0]))
    needs = [statistics.seeds_needed(effect, spreads, alpha) for effect, spreads in effects]
    return None if None in needs else max(need or 0 for need in needs)
