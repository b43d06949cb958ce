"""A study is one method's search on one task, with the runs that wait for its winner."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from bench.failures import Failure
from bench.methods import ConfigError, Method
from bench.methods.core.method import RECIPE_PREFIX
from bench.methods.untouched import UntouchedModel
from bench.planning.graph import Graph
from bench.planning.inputs import TaskInputs
from bench.planning.request import LoadedSpec
from bench.planning.runs import PlannedRun
from bench.planning.tuning import Brief, Outlook, Tuning
from bench.results.folder import RunFolder
from bench.results.records import FROM_FILE, RunEntry, Selection
from bench.spec.recipe import Recipe


class Study:
    def __init__(
        self, method: type[Method], inputs: TaskInputs, loaded: LoadedSpec, folder: RunFolder, source: Study | None
    ) -> None:
        """`source` is the study of the method that this one inherits settings from."""
        self.inputs, self._loaded, self._folder, self._source = inputs, loaded, folder, source
        self._setup, self._context = inputs.setup, inputs.context_for(method)
        self._start, self._brief = self._prepare(method)
        self._tunings: dict[Method, tuple[Tuning, Selection | None]] = {}
        self._runs: dict[tuple[type[Method], int, str], PlannedRun] = {}
        self._use(self._start)
        for name, values in self._brief.space.items():  # so that a value which cannot work is refused at once
            for value in values:
                self.tuning.model(self._start.changed({name: value}))
        self.open_runs: list[tuple[type[Method], RunEntry]] = []
        self.settled: Selection | None = None

    def outlook(self, graph: Graph, failures: Mapping[str, Failure]) -> Outlook:
        if self.settled:
            return Outlook(self.settled)
        earlier = self._source.outlook(graph, failures) if self._source else None
        if self._source and earlier:
            self._use(self._start.inheriting(self._source.tuning.start.configured(earlier.selection.config)))
        own = Outlook(self._stored) if self._stored else self.tuning.outlook(graph, len(self._loaded.seeds), failures)
        if earlier and earlier.wanted:
            return Outlook(own.selection, earlier.wanted, [*earlier.foreseen, *own.wanted, *own.foreseen])
        if not own.wanted:
            from_file = self._loaded.configs is not None and own.selection.config
            self.settled = own.selection.model_copy(update={"rule": FROM_FILE} if from_file else {})
        return replace(own, selection=self.settled or own.selection)

    def save(self) -> None:
        """Keeps the result of a search that has ended, so that it outlives its stages."""
        if self.settled and self.settled.trials and not self._stored:
            self._folder.save_selection(self.inputs.task.name, self.tuning.key, self.settled)

    def run(self, method: type[Method], seed: int, selection: Selection) -> PlannedRun:
        """Kept between surveys, so that its keys are hashed once."""
        place = method, seed, selection.model_dump_json()
        if place not in self._runs:
            chosen, tuning = method.configured(selection.config), self.tuning
            self._runs[place] = PlannedRun(
                chosen,
                tuning.model(chosen),
                selection,
                self.inputs,
                tuning.context(chosen),
                self._loaded.protocol,
                seed,
            )
        return self._runs[place]

    def _prepare(self, method: type[Method]) -> tuple[Method, Brief]:
        """Where the search starts, and what it may try."""
        loaded, setup = self._loaded, self._setup
        pinned, searched = loaded.settings.pinned_of(method), loaded.settings.searched_of(method)
        unused = method.unused_fields(setup)
        if clashes := [name for name in unused if name in pinned or name in searched]:
            raise ConfigError(f"the published recipe of {method.name} takes the place of `{clashes[0]}`. Leave it out.")
        start = method.default(setup.published_as)
        if loaded.configs is not None:
            start = start.changed(loaded.configs.of(setup.task, method))
            return start.changed(pinned | dict.fromkeys(unused)), Brief(pinned, {}, 0)
        # A method that builds on another's winner has that winner's recipe too.
        recipe = {} if self._source or issubclass(method, UntouchedModel) else loaded.settings.searched_of(Recipe)
        recipe = {name: values for name, values in recipe.items() if RECIPE_PREFIX + name not in pinned}
        epochs = recipe.get("epochs", [pinned.get(f"{RECIPE_PREFIX}epochs", setup.epochs)])
        shortest = replace(setup, epochs=min(epochs))
        space = {name: values for name, values in method.space(shortest).items() if name not in pinned}
        # A searched key starts from its default if that is among its values, and otherwise from the first of them.
        for owner, prefix, dimensions in ((start, "", searched), (self.inputs.context.recipe, RECIPE_PREFIX, recipe)):
            for name, values in dimensions.items():
                space[prefix + name] = values
                start = start.changed(
                    {prefix + name: getattr(owner, name) if getattr(owner, name) in values else values[0]}
                )
        brief = Brief(pinned, space, loaded.spec.trials or 0, self.inputs.rule_of(method))
        return start.changed(pinned | dict.fromkeys(unused)), brief

    def _use(self, start: Method) -> None:
        if start not in self._tunings:
            tuning = Tuning(start, self._brief, self._context, self._setup)
            self._tunings[start] = tuning, self._folder.selection(self.inputs.task.name, start.name, tuning.key)
        self.tuning, self._stored = self._tunings[start]
