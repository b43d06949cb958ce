"""Drives one method's search on one task. It is given a `Context`, so it can see train and dev only."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from statistics import fmean
from typing import Any

from bench.graph import Graph, Need
from bench.jobs import Context, Job, key_of
from bench.methods import Method, Setup
from bench.methods.core.method import public_name
from bench.methods.core.stages import Model, describe
from bench.results.records import Selection, Trial

TUNING_SEEDS = (0, 1)


@dataclass(frozen=True)
class Outlook:
    """Where a search stands. While anything is wanted, `selection` is only a guess that bounds the work."""

    selection: Selection
    wanted: list[Need] = field(default_factory=list)
    foreseen: list[Need] = field(default_factory=list)


class Tuning:
    def __init__(self, method: type[Method], pinned: Mapping[str, Any], context: Context, trials: int) -> None:
        self.context = context
        self._setup = Setup(context.task, context.train.rows, context.recipe.epochs, context.recipe.lr)
        self._models: dict[Method, Model] = {}
        self._jobs: dict[tuple[Method, int], Job] = {}
        self._start = replace(method.default(context.task), **pinned)
        self._pinned = {public_name(name): value for name, value in sorted(pinned.items())}
        self._space = {name: values for name, values in method.space(self._setup).items() if name not in pinned}
        # One trial would have nothing to be compared with.
        self._budget = (trials if trials > 1 else 0) if self._space else None
        self.name = method.name
        self.key = key_of(
            [method.name, method.version, method.selection],
            [self._start.config, self._pinned, self._space, self._budget],
            describe(self.model(self._start).checkpoint),
            context.key,
        )

    def configure(self, method: type[Method], selection: Selection) -> Method:
        """`method`, which is the tuned one or a child of it, with the chosen settings."""
        return method(**{item.name: selection.config[public_name(item.name)] for item in fields(method)})

    def model(self, method: Method) -> Model:
        if method not in self._models:
            self._models[method] = method.plan(self._setup)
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
            self._jobs[method, seed] = Job(self.model(method).checkpoint.stage, self.context, seed)
        return self._jobs[method, seed]

    def _jobs_left(self, method: Method, graph: Graph, seeds: int) -> float:
        return len(graph.missing((self._job(method, seed), None) for seed in range(seeds)))

    def _merit(self, method: Method, graph: Graph) -> float:
        merits = []
        for seed in TUNING_SEEDS:
            receipt = graph.receipt(self._job(method, seed))
            assert receipt is not None
            epochs = receipt.summary["epochs"]
            epoch = receipt.summary["best_epoch"] if self.model(method).checkpoint.epoch == "best" else len(epochs)
            merits.append(method.merit(epochs[epoch - 1]["dev"]))
        return fmean(merits)

    def _selection(self, winner: Method, merits: Mapping[Method, float]) -> Selection:
        return Selection(
            method=self.name,
            rule=winner.selection,
            budget=self._budget,
            pinned=self._pinned,
            trials=[Trial(config=option.config, merit=merit) for option, merit in merits.items()],
            config=winner.config,
        )
