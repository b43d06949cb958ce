"""Does a method help on a split? It must beat the baseline, and also its own placebo."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from bench.core.names import ID_SPLIT
from bench.results import flags, scoring, statistics
from bench.results.comparisons import Test
from bench.results.metrics import METRICS
from bench.results.records import Record
from bench.results.sources import Results, Score, TaskSplit, by_column
from bench.results.statistics import ALPHA, Comparison

Word = Literal["helps", "placebo", "hurts", "unchecked", "unresolved", "no signal"]
MOST_SEEDS = 100
"""Above this, reports say only that a difference needs more."""

AUROC_POINTS = 5.0
BALANCED_POINTS = 2.5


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
        effects.append((net.diff, [statistics.sample_std([score - free for score, free, _ in claim.checked]) or 0]))
    needs = [statistics.seeds_needed(effect, spreads, alpha) for effect, spreads in effects]
    return None if None in needs else max(need or 0 for need in needs)


@dataclass(frozen=True)
class SplitFacts:
    signal: bool
    """True also where no row can be judged."""
    judged: bool
    gold: list[int] | None
    """The number of examples with each label."""

    def constant(self, metric: str) -> float | None:
        """The score of the best constant answer."""
        is_unknown = METRICS[metric].registered_as and METRICS[metric].needs_groups  # the groups' sizes are not here
        return scoring.best_constant(self.gold, metric) if self.gold and not is_unknown else None


def at_chance_on_dev(record: Record) -> bool:
    """Below chance on an OOD split is no fault: it is what a shortcut leads to."""
    return ID_SPLIT in record.scores and flags.score_at_chance(record.scores[ID_SPLIT])


def collapsed_rows(results: Results) -> set[tuple[str, str]]:
    """The task and method of each seed that is at chance on dev, or that failed through the method's own fault."""
    return {(record.task, record.method) for record in results.records if at_chance_on_dev(record)} | results.failed


def split_facts(columns: Iterable[TaskSplit], every_row: Results) -> dict[TaskSplit, SplitFacts]:
    """`every_row` holds the hidden methods too, so that hiding one cannot change what has signal."""
    scores, collapsed = every_row.scores, collapsed_rows(every_row)
    cells, facts = by_column(scores), {}
    for column in columns:
        rows = {method: list(seeds.values()) for method, seeds in cells.get(column, {}).items()}
        counted = (s.record.scores[s.split].gold for seeds in rows.values() for s in seeds if s.record)
        gold = next((list(sizes.values()) for sizes in counted if sizes), None)
        found = {
            False if (column[0], method) in collapsed else _tells_labels_apart(seeds, gold)
            for method, seeds in rows.items()
        }
        judged = bool(found - {None})
        facts[column] = SplitFacts(True in found or not judged, judged, gold)
    return facts


def _tells_labels_apart(seeds: Sequence[Score], gold: list[int] | None) -> bool | None:
    """In either direction. None if the row's measures cannot say."""

    def mean(measure: str) -> float | None:
        return fmean(s.measures[measure] for s in seeds) if all(measure in s.measures for s in seeds) else None

    if (area := mean("auroc")) is not None:
        return abs(area - 50) > AUROC_POINTS
    if not gold or (labels := sum(size > 0 for size in gold)) < 2:
        return None
    if (balanced := mean("balanced_accuracy")) is not None:
        return abs(balanced - 100 / labels) > BALANCED_POINTS
    return fmean(s.accuracy for s in seeds) > scoring.best_constant(gold) + BALANCED_POINTS or None
