"""Compares what a command asks for with what its run folder holds. It only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.errors import UsageError
from bench.failures import Failure
from bench.jobs import Job
from bench.methods import Method, Unsuitable
from bench.options.choosing import Chosen
from bench.planning.cells import PlannedCell
from bench.planning.graph import Graph
from bench.planning.inputs import TaskInputs
from bench.planning.study import Study, Terms
from bench.results.folder import RunFolder
from bench.results.records import Cell, Record
from bench.store import Store


@dataclass(eq=False)
class Survey:
    wanted: dict[str, Job] = field(default_factory=dict)
    """Jobs that are certainly needed, each after its inputs."""
    foreseen: dict[str, Job] = field(default_factory=dict)
    """Stand-ins for the jobs that follow once a search has moved on."""
    goals: list[Job] = field(default_factory=list)
    """The predictions that unfinished cells end in."""
    recorded: dict[str, Record] = field(default_factory=dict)
    scorable: list[PlannedCell] = field(default_factory=list)
    failed: list[Cell] = field(default_factory=list)

    @property
    def jobs(self) -> list[Job]:
        return list((self.wanted | self.foreseen).values())


class Planner:
    def __init__(self, chosen: Chosen, tasks: Sequence[TaskInputs], terms: Terms, store: Store) -> None:
        self.tasks, self.store, self.folder, self.graph = tasks, store, RunFolder(store.root), Graph(store)
        self._terms, seeds = terms, range(terms.seeds)
        self._studies: dict[tuple[TaskInputs, type[Method]], Study] = {}
        self._surveys: dict[Study, Survey] = {}
        self.cells: list[Cell] = []
        self.left_out: list[str] = []
        """Why a group's members do not run on a task."""
        for inputs in tasks:
            for method in chosen.methods:
                try:
                    self._study(inputs, method.parent or method).open_cells += [(method, seed) for seed in seeds]
                    self.cells += [Cell(method=method.name, task=inputs.task.name, seed=seed) for seed in seeds]
                except Unsuitable as error:
                    self.left_out.append(f"{method.name} cannot run on {inputs.task.name}: {error}.")
                    if method in chosen.by_name:
                        raise UsageError(f"{self.left_out[-1]} Leave it out of --methods.") from error
        if not self.cells:
            raise UsageError(f"{self.left_out[0]} Choose other --methods.")

    @property
    def studies(self) -> list[Study]:
        return list(self._studies.values())

    def forget(self, job: Job) -> None:
        """Call when a job has ended or lost its weights. Only studies that wait for it are surveyed afresh."""
        self.graph.forget(job)
        self._surveys = {
            study: own
            for study, own in self._surveys.items()
            if job.key not in own.wanted and job.key not in own.foreseen
        }

    def survey(self, failures: Mapping[str, Failure]) -> Survey:
        """A cell that has ended is reported by one survey, and left out of later ones."""
        whole = Survey()
        for study in self._studies.values():
            if study.open_cells and study not in self._surveys:
                self._surveys[study] = own = self._survey_study(study, failures)
                whole.recorded |= own.recorded
                whole.scorable += own.scorable
                whole.failed += own.failed
            if study.open_cells:
                whole.wanted |= self._surveys[study].wanted
                whole.foreseen |= self._surveys[study].foreseen
                whole.goals += self._surveys[study].goals
        return whole

    def _study(self, inputs: TaskInputs, method: type[Method]) -> Study:
        if (inputs, method) not in self._studies:
            origin = method.source() if self._terms.configs is None else None
            source = self._study(inputs, origin) if origin else None
            self._studies[inputs, method] = Study(method, inputs, self._terms, self.folder, source)
        return self._studies[inputs, method]

    def _finished(self, name: str) -> Record | None:
        """Lost predictions are made again if their model is here. A record that was shared without it stands alone."""
        record = self.folder.whole_record(name)
        if record is None or self.folder.has_predictions(name):
            return record
        stored = {key: receipt.checksum for key in record.weights if (receipt := self.store.receipt(key))}
        return None if stored == record.weights or self.folder.predictions_path(name).exists() else record

    def _survey_study(self, study: Study, failures: Mapping[str, Failure]) -> Survey:
        survey, outlook = Survey(), study.outlook(self.graph, failures)
        for_search, after_search = self.graph.missing(outlook.wanted), self.graph.missing(outlook.foreseen)
        for method, seed in list(study.open_cells):
            cell = study.cell(method, seed, outlook.selection)
            if study.settled and (record := self._finished(cell.record_name)):
                survey.recorded[cell.record_name] = record
                study.open_cells.remove((method, seed))
                continue
            for_cell = cell.missing(self.graph)
            missing = for_search if outlook.wanted else for_cell
            if failure := next((failures[key] for key in missing if key in failures), None):
                task = study.inputs.task.name
                survey.failed.append(
                    Cell(method=method.name, task=task, seed=seed, problem=failure.message, log=failure.log)
                )
            elif not missing:
                survey.scorable.append(cell)
            else:
                survey.wanted |= missing
                survey.foreseen |= after_search | for_cell
                survey.goals += cell.goals
                continue
            study.open_cells.remove((method, seed))
        return survey
