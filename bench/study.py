"""A study is one method's search on one task, with the cells that wait for its winner."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bench.cells import PlannedCell
from bench.graph import Graph
from bench.inputs import TaskInputs
from bench.methods import Method, Setup
from bench.results.folder import RunFolder
from bench.results.records import Protocol, Selection
from bench.tuning import Outlook, Tuning, starting_point


class Study:
    def __init__(
        self,
        method: type[Method],
        pinned: Mapping[str, Any],
        inputs: TaskInputs,
        setup: Setup,
        trials: int,
        folder: RunFolder,
        source: Study | None,
    ) -> None:
        """`source` is the study of the method that this one inherits settings from."""
        self.inputs, self._method, self._folder, self._source = inputs, method, folder, source
        self._start = starting_point(method, pinned, setup)
        self._arguments = pinned, inputs.context, setup, trials
        self._tunings: dict[Method, tuple[Tuning, Selection | None]] = {}
        self._cells: dict[tuple[type[Method], int, str], PlannedCell] = {}
        self._use(self._start)
        self.open_cells: list[tuple[type[Method], int]] = []
        self.settled: Selection | None = None
        self.unsaved = False
        """Whether the search has ended since the run folder last heard of it."""

    def outlook(self, graph: Graph, seeds: int) -> Outlook:
        if self.settled:
            return Outlook(self.settled)
        earlier = self._source.outlook(graph, seeds) if self._source else None
        if self._source and earlier:
            self._use(self._start.inheriting(self._source.configured(self._source._method, earlier.selection)))
        own = Outlook(self._stored) if self._stored else self.tuning.outlook(graph, seeds)
        if earlier and earlier.wanted:
            return Outlook(own.selection, earlier.wanted, [*earlier.foreseen, *own.wanted, *own.foreseen])
        if not own.wanted:
            self.settled, self.unsaved = own.selection, not self._stored and bool(own.selection.trials)
        return own

    def configured(self, method: type[Method], selection: Selection) -> Method:
        return self.tuning.configure(method, selection)

    def cell(self, method: type[Method], seed: int, selection: Selection, protocol: Protocol) -> PlannedCell:
        """Kept between surveys, so that its keys are hashed once."""
        place = method, seed, selection.model_dump_json()
        if place not in self._cells:
            configured = self.configured(method, selection)
            model = self.tuning.model(configured)
            self._cells[place] = PlannedCell(configured, model, selection, self.inputs, protocol, seed)
        return self._cells[place]

    def _use(self, start: Method) -> None:
        if start not in self._tunings:
            tuning = Tuning(start, *self._arguments)
            self._tunings[start] = tuning, self._folder.selection(self.inputs.task.name, start.name, tuning.key)
        self.tuning, self._stored = self._tunings[start]
