"""Compares what a command asks for with what its run folder holds. It only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.cells import PlannedCell
from bench.graph import Graph
from bench.inputs import TaskInputs
from bench.jobs import Job
from bench.methods import Method
from bench.results.folder import RunFolder
from bench.results.records import Cell, Protocol, Record, Selection
from bench.settings import Settings
from bench.store import Store
from bench.tuning import Outlook, Tuning


@dataclass(eq=False)
class Study:
    """One search on one task, and the cells that wait for its winner."""

    inputs: TaskInputs
    tuning: Tuning
    open_cells: list[tuple[type[Method], int]]
    selection: Selection | None
    planned: dict[tuple[type[Method], int, str], PlannedCell] = field(default_factory=dict)


@dataclass(eq=False)
class Survey:
    wanted: dict[str, Job] = field(default_factory=dict)
    """Jobs that are certainly needed, each after its inputs."""
    foreseen: dict[str, Job] = field(default_factory=dict)
    """Stand-ins for the jobs that follow once a search has moved on."""
    selections: list[tuple[Study, Selection]] = field(default_factory=list)
    recorded: dict[str, Record] = field(default_factory=dict)
    scorable: list[PlannedCell] = field(default_factory=list)
    failed: list[Cell] = field(default_factory=list)

    @property
    def jobs(self) -> list[Job]:
        return list((self.wanted | self.foreseen).values())


class Planner:
    def __init__(
        self,
        methods: Sequence[type[Method]],
        tasks: Sequence[TaskInputs],
        settings: Settings,
        protocol: Protocol,
        seeds: int,
        trials: int,
        store: Store,
    ) -> None:
        self.tasks, self.store, self.folder, self.graph = tasks, store, RunFolder(store.root), Graph(store)
        self._protocol, self._seeds = protocol, seeds
        self.cells = [
            Cell(method=method.name, task=inputs.task.name, seed=seed)
            for inputs in tasks
            for method in methods
            for seed in range(seeds)
        ]
        self._studies = []
        for inputs in tasks:
            for owner in dict.fromkeys(method.parent or method for method in methods):
                tuning = Tuning(owner, settings.of(owner), inputs.context, trials)
                family = [method for method in methods if (method.parent or method) is owner]
                cells = [(method, seed) for seed in range(seeds) for method in family]
                self._studies.append(
                    Study(inputs, tuning, cells, self.folder.selection(inputs.task.name, owner.name, tuning.key))
                )

    def survey(self, failures: Mapping[str, str]) -> Survey:
        """A search or a cell that has ended is reported by one survey, and left out of later ones."""
        survey = Survey()
        for study in self._studies:
            if study.open_cells:
                self._survey_study(study, failures, survey)
        return survey

    def _survey_study(self, study: Study, failures: Mapping[str, str], survey: Survey) -> None:
        outlook = Outlook(study.selection) if study.selection else study.tuning.outlook(self.graph, self._seeds)
        if study.selection is None and not outlook.wanted:
            study.selection = outlook.selection
            survey.selections.append((study, outlook.selection))
        for method, seed in list(study.open_cells):
            cell = self._cell(study, method, seed, outlook.selection)
            missing = self.graph.missing(outlook.wanted or cell.needs)
            failure = next((failures[key] for key in missing if key in failures), None)
            if study.selection and (record := self.folder.complete_record(cell.record_name)):
                survey.recorded[cell.record_name] = record
            elif failure:
                survey.failed.append(Cell(method=method.name, task=study.inputs.task.name, seed=seed, problem=failure))
            elif not missing:
                survey.scorable.append(cell)
            else:
                survey.wanted |= missing
                survey.foreseen |= self.graph.missing([*outlook.foreseen, *cell.needs])
                continue
            study.open_cells.remove((method, seed))

    def _cell(self, study: Study, method: type[Method], seed: int, selection: Selection) -> PlannedCell:
        """Kept between surveys, so that its keys are hashed once."""
        place = method, seed, selection.model_dump_json()
        if place not in study.planned:
            configured = study.tuning.configure(method, selection)
            model = study.tuning.model(configured)
            study.planned[place] = PlannedCell(configured, model, selection, study.inputs, self._protocol, seed)
        return study.planned[place]
