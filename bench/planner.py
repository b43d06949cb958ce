"""Compares what a command asks for with what its run folder holds. It only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.catalog import Chosen
from bench.cells import PlannedCell
from bench.errors import UsageError
from bench.graph import Graph
from bench.inputs import TaskInputs
from bench.jobs import Job
from bench.methods import ConfigError, Method, Unsuitable
from bench.results.folder import RunFolder
from bench.results.records import Cell, Protocol, Record
from bench.settings import Settings
from bench.store import Store
from bench.study import Study


@dataclass(eq=False)
class Survey:
    wanted: dict[str, Job] = field(default_factory=dict)
    """Jobs that are certainly needed, each after its inputs."""
    foreseen: dict[str, Job] = field(default_factory=dict)
    """Stand-ins for the jobs that follow once a search has moved on."""
    recorded: dict[str, Record] = field(default_factory=dict)
    scorable: list[PlannedCell] = field(default_factory=list)
    failed: list[Cell] = field(default_factory=list)

    @property
    def jobs(self) -> list[Job]:
        return list((self.wanted | self.foreseen).values())


class Planner:
    def __init__(
        self,
        chosen: Chosen,
        tasks: Sequence[TaskInputs],
        settings: Settings,
        protocol: Protocol,
        seeds: int,
        trials: int,
        store: Store,
    ) -> None:
        self.tasks, self.store, self.folder, self.graph = tasks, store, RunFolder(store.root), Graph(store)
        self._settings, self._protocol, self._seeds, self._trials = settings, protocol, seeds, trials
        self._studies: dict[tuple[TaskInputs, type[Method]], Study] = {}
        self.cells: list[Cell] = []
        self.left_out: list[str] = []
        """Why a group's members do not run on a task."""
        for inputs in tasks:
            for method in chosen.methods:
                try:
                    self._study(inputs, method.parent or method).open_cells += [(method, n) for n in range(seeds)]
                    self.cells += [Cell(method=method.name, task=inputs.task.name, seed=n) for n in range(seeds)]
                except Unsuitable as error:
                    self.left_out.append(f"{method.name} cannot run on {inputs.task.name}: {error}.")
                    if method in chosen.by_name:
                        raise UsageError(f"{self.left_out[-1]} Leave it out of --methods.") from error
                except ConfigError as error:
                    raise UsageError(str(error)) from error
        if not self.cells:
            raise UsageError(f"{self.left_out[0]} Choose other --methods.")

    @property
    def studies(self) -> list[Study]:
        return list(self._studies.values())

    def survey(self, failures: Mapping[str, str]) -> Survey:
        """A cell that has ended is reported by one survey, and left out of later ones."""
        survey = Survey()
        for study in self._studies.values():
            if study.open_cells:
                self._survey_study(study, failures, survey)
        return survey

    def _study(self, inputs: TaskInputs, method: type[Method]) -> Study:
        if (inputs, method) not in self._studies:
            source = self._study(inputs, origin) if (origin := method.source()) else None
            setup = inputs.setup(published=self._protocol.preset == "published")
            pinned = self._settings.of(method)
            self._studies[inputs, method] = Study(method, pinned, inputs, setup, self._trials, self.folder, source)
        return self._studies[inputs, method]

    def _survey_study(self, study: Study, failures: Mapping[str, str], survey: Survey) -> None:
        outlook = study.outlook(self.graph, self._seeds)
        for_search, after_search = self.graph.missing(outlook.wanted), self.graph.missing(outlook.foreseen)
        for method, seed in list(study.open_cells):
            cell = study.cell(method, seed, outlook.selection, self._protocol)
            if study.settled and (record := self.folder.complete_record(cell.record_name)):
                survey.recorded[cell.record_name] = record
                study.open_cells.remove((method, seed))
                continue
            for_cell = self.graph.missing(cell.needs)
            missing = for_search if outlook.wanted else for_cell
            if failure := next((failures[key] for key in missing if key in failures), None):
                survey.failed.append(Cell(method=method.name, task=study.inputs.task.name, seed=seed, problem=failure))
            elif not missing:
                survey.scorable.append(cell)
            else:
                survey.wanted |= missing
                survey.foreseen |= after_search | for_cell
                continue
            study.open_cells.remove((method, seed))
