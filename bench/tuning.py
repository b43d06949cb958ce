"""Drives one method's search on one task. It is given a `Context`, so it can see train and dev only."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from statistics import fmean
from typing import Any

from bench.graph import Graph, Need
from bench.jobs import Context, Job, key_of
from bench.methods import ConfigError, Method, Setup
from bench.methods.core.method import public_name
from bench.methods.core.stages import Checkpoint, Model, describe
from bench.results.records import Selection, StageSummary, Trial, gather_diagnostics

TUNING_SEEDS = (0, 1)


@dataclass(frozen=True)
class Outlook:
    """Where a search stands. While anything is wanted, `selection` is only a guess that bounds the work."""

    selection: Selection
    wanted: list[Need] = field(default_factory=list)
    foreseen: list[Need] = field(default_factory=list)


def starting_point(method: type[Method], pinned: Mapping[str, Any], setup: Setup) -> Method:
    unused = method.unused_fields(setup)
    if clashes := [name for name in unused if name in pinned]:
        raise ConfigError(f"the published recipe of {method.name} takes the place of `{clashes[0]}`. Do not --set it.")
    return replace(method.default(setup.task), **pinned, **dict.fromkeys(unused))


class Tuning:
    def __init__(self, start: Method, pinned: Mapping[str, Any], context: Context, setup: Setup, trials: int) -> None:
        self.context, self.setup, self._start = context, setup, start
        self._models: dict[Method, Model] = {}
        self._jobs: dict[tuple[Method, int], Job] = {}
        self._pinned = {public_name(name): value for name, value in sorted(pinned.items())}
        self._space = {name: values for name, values in start.space(setup).items() if name not in pinned}
        # One trial would have nothing to be compared with.
        self._budget = (trials if trials > 1 else 0) if self._space else None
        self.key = key_of(
            [start.name, start.version, start.selection],
            [start.short_config, self._pinned, self._space, self._budget],
            describe(self.model(start).checkpoint),
            context.key,
        )

    def configure(self, method: type[Method], selection: Selection) -> Method:
        """`method`, which is the tuned one or a child of it, with the chosen settings."""
        return method(
            **{item.name: selection.config.get(public_name(item.name), item.default) for item in fields(method)}
        )

    def model(self, method: Method) -> Model:
        if method not in self._models:
            self._models[method] = method.plan(self.setup)
        return self._models[method]

    def outlook(self, graph: Graph, seeds: int) -> Outlook:
        """Replays the search over the finished trials, so that it needs no state of its own to resume."""
        if not self._budget:
            return Outlook(self._selection(self._start, {}))
        merits: dict[Method, float] = {}
        wanted: list[Need] = []
        foreseen: list[Need] = []
        search = self._start.search(self._space, self._budget)
        try:
            options = next(search)
            while True:
                needs: list[Need] = [(self._job(option, seed), None) for option in options for seed in TUNING_SEEDS]
                if not wanted and all(graph.has(*need) for need in needs):
                    merits |= {option: self._merit(option, graph) for option in options}
                    options = search.send([merits[option] for option in options])
                else:
                    (foreseen if wanted else wanted).extend(needs)
                    # Letting the candidate with most left to train win makes the forecast an upper bound.
                    options = search.send([self._jobs_left(option, graph, seeds) for option in options])
        except StopIteration as end:
            return Outlook(self._selection(end.value, merits), wanted, foreseen)

    def _job(self, method: Method, seed: int) -> Job:
        if (method, seed) not in self._jobs:
            trial = method.trial(self.setup)
            self._jobs[method, seed] = Job(trial.stage if isinstance(trial, Checkpoint) else trial, self.context, seed)
        return self._jobs[method, seed]

    def _jobs_left(self, method: Method, graph: Graph, seeds: int) -> float:
        return len(graph.missing((self._job(method, seed), None) for seed in range(seeds)))

    def _merit(self, method: Method, graph: Graph) -> float:
        merits, trial = [], method.trial(self.setup)
        epoch = trial.epoch if isinstance(trial, Checkpoint) else "best"
        for seed in TUNING_SEEDS:
            receipt = graph.receipt(self._job(method, seed))
            assert receipt is not None
            lineage = [StageSummary(**stage) for stage in receipt.lineage.values()]
            merits.append(method.merit(gather_diagnostics(lineage, receipt.key, epoch)))
        return fmean(merits)

    def _selection(self, winner: Method, merits: Mapping[Method, float]) -> Selection:
        return Selection(
            method=self._start.name,
            rule=winner.selection,
            budget=self._budget,
            pinned=self._pinned,
            trials=[Trial(config=option.short_config, merit=merit) for option, merit in merits.items()],
            config=winner.short_config,
        )
