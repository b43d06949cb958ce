"""Compares what a command asks for with what its run folder holds. It only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.config.configurations import (
    inherits_from,
)
from bench.core.errors import ResultsError, UsageError
from bench.core.failures import Failure, Fault
from bench.core.store import Store
from bench.engine.jobs import Job
from bench.methods import ConfigError, Method, Unsuitable
from bench.planning.graph import Graph
from bench.planning.inputs import TaskInputs
from bench.planning.request import LoadedSpec
from bench.planning.study import PlannedRun, Study
from bench.planning.tuning import Outlook
from bench.results.folder import RunFolder
from bench.results.predictions import predictions_file, predictions_path
from bench.results.records import Record, RunEntry

NOT_ITS_FAULT = (ConfigError, UsageError, ResultsError)
"""These mean bad input, and stop the command. Any other exception from a method's code fails only that method."""


@dataclass(eq=False)
class Survey:
    wanted: dict[str, Job] = field(default_factory=dict)
    """Jobs that are certainly needed, each after its inputs."""
    foreseen: dict[str, Job] = field(default_factory=dict)
    """Stand-ins for the jobs that follow once a search has moved on."""
    goals: list[Job] = field(default_factory=list)
    """The predictions that unfinished runs end in."""
    settled: list[Study] = field(default_factory=list)
    """The studies whose search has ended since the last survey."""
    recorded: dict[str, Record] = field(default_factory=dict)
    scorable: list[PlannedRun] = field(default_factory=list)
    failed: list[RunEntry] = field(default_factory=list)
    """Runs that rest on a failed job."""
    faults: list[tuple[RunEntry, Fault]] = field(default_factory=list)
    """Runs whose method raised an exception while it was planned."""

    @property
    def jobs(self) -> list[Job]:
        return list((self.wanted | self.foreseen).values())


class Planner:
    def __init__(self, loaded: LoadedSpec, tasks: Sequence[TaskInputs], store: Store) -> None:
        self.tasks, self.store, self.folder, self.graph = tasks, store, RunFolder(store.root), Graph(store)
        self._loaded = loaded
        self._studies: dict[tuple[TaskInputs, type[Method]], Study] = {}
        self._surveys: dict[Study, Survey] = {}
        self._faults: list[tuple[RunEntry, Fault]] = []
        self.runs: list[RunEntry] = []
        self.left_out: list[str] = []
        """Why a group's members do not run on a task."""
        for inputs in tasks:
            for method, named_singly in loaded.methods.items():
                self._add(inputs, method, named_singly)
        if not self.runs:
            raise UsageError(f"{self.left_out[0]} Choose other --methods.")
        self._searching = self.studies

    @property
    def studies(self) -> list[Study]:
        return list(self._studies.values())

    def forget(self, job: Job) -> None:
        """Call when a job has ended or lost its weights. Only studies that wait for it are surveyed afresh."""
        self.graph.forget(job)
        self._surveys = {
            study: survey
            for study, survey in self._surveys.items()
            if job.key not in survey.wanted and job.key not in survey.foreseen
        }

    def survey(self, failures: Mapping[str, Failure]) -> Survey:
        """A run or a search that has ended is reported by one survey, and left out of later ones."""
        whole, self._faults = Survey(faults=self._faults), []
        for study in self._studies.values():
            if study.open_runs and study not in self._surveys:
                self._surveys[study] = survey = self._survey_study(study, failures)
                whole.recorded |= survey.recorded
                whole.scorable += survey.scorable
                whole.failed += survey.failed
                whole.faults += survey.faults
            if study.open_runs:
                whole.wanted |= self._surveys[study].wanted
                whole.foreseen |= self._surveys[study].foreseen
                whole.goals += self._surveys[study].goals
        whole.settled = [study for study in self._searching if study.settled]
        self._searching = [study for study in self._searching if not study.settled]
        return whole

    def _add(self, inputs: TaskInputs, method: type[Method], named_singly: bool) -> None:
        entries = [RunEntry(method=method.name, task=inputs.task.name, seed=seed) for seed in self._loaded.seeds]
        try:
            self._study(inputs, method.parent or method).open_runs += [(method, entry) for entry in entries]
        except Unsuitable as error:
            self.left_out.append(f"{method.name} cannot run on {inputs.task.name}: {error}.")
            if named_singly:
                raise UsageError(f"{self.left_out[-1]} Leave it out of --methods.") from error
            return
        except NOT_ITS_FAULT:
            raise
        except (Exception, SystemExit) as error:
            self._faults += [(entry, Fault.of("its plan", error)) for entry in entries]
        self.runs += entries

    def _study(self, inputs: TaskInputs, method: type[Method]) -> Study:
        if (inputs, method) not in self._studies:
            origin = inherits_from(method) if self._loaded.configs is None else None
            source = self._study(inputs, origin) if origin else None
            self._studies[inputs, method] = Study(method, inputs, self._loaded, self.folder, source)
        return self._studies[inputs, method]

    def _finished(self, name: str) -> Record | None:
        """Lost predictions are made again if their model is here. A record that was shared without it stands alone."""
        record = self.folder.whole_record(name)
        if record is None or predictions_file(self.folder.root, record):
            return record
        stored = {key: receipt.checksum for key in record.weights if (receipt := self.store.receipt(key))}
        return None if stored == record.weights or predictions_path(self.folder.root, record).exists() else record

    def _survey_study(self, study: Study, failures: Mapping[str, Failure]) -> Survey:
        survey, waiting = Survey(), []
        outlook: Outlook | None = None
        for method, entry in study.open_runs:
            try:
                if outlook is None:
                    outlook = study.outlook(self.graph, failures)
                    for_search, after_search = self.graph.missing(outlook.wanted), self.graph.missing(outlook.foreseen)
                run = study.run(method, entry.seed, outlook.selection)
                record = self._finished(run.record_name) if study.settled else None
                for_run = {} if record else run.missing(self.graph)
            except NOT_ITS_FAULT:
                raise
            except (Exception, SystemExit) as error:
                survey.faults.append((entry, Fault.of("its plan or its search", error)))
                continue
            missing = for_search if outlook.wanted else for_run
            if record:
                survey.recorded[run.record_name] = record
            elif failure := next((failures[key] for key in missing if key in failures), None):
                survey.failed.append(entry.failed(failure.message, failure.log, own_fault=failure.is_the_methods))
            elif not missing:
                survey.scorable.append(run)
            else:
                survey.wanted |= missing
                survey.foreseen |= after_search | for_run
                survey.goals += run.goals
                waiting.append((method, entry))
        study.open_runs = waiting
        return survey
