"""Hands out the jobs whose inputs exist, decides what each one's end means, and frees losing trials."""

import errno
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from bench.config.configurations import configured
from bench.core.failures import Failure
from bench.core.store import Store
from bench.engine.jobs import Job
from bench.planning.graph import ancestry
from bench.planning.planner import Planner, Survey
from bench.planning.progress import ProgressDisplay
from bench.planning.study import Study

MAX_DEATHS = 3
"""After this many of a job's workers have died, the job itself is taken for the cause."""

Recorder = Callable[[Survey], set[str]]
"""Stores the searches and runs that a survey found to have ended. Returns the stages that current records rest on."""


class Attempts:
    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store, self._warn = store, warn
        self._deaths: Counter[str] = Counter()
        self.failures: dict[str, Failure] = {}
        """By the key of each job that this command has given up on."""

    def is_last(self, job: Job, failure: Failure | None) -> bool:
        """Notes how an attempt ended. False means that the job is to be tried again."""
        if failure is None and self._store.receipt(job.key) is None:
            failure = Failure("machine", "its output is not in the run folder")
        if failure is None:
            return True
        if failure.cause == "disk":
            raise OSError(errno.ENOSPC, failure.message)
        self._deaths[job.key] += (has_died := failure.cause in ("died", "gpu"))
        if has_died and self._deaths[job.key] < MAX_DEATHS:
            why = f" ({failure.message})" if failure.cause == "gpu" else ""
            self._warn(f"the worker of {job.label} died{why}. Another goes on from its last finished epoch.")
            return False
        self.failures[job.key] = replace(failure, message=f"{job.stage.kind} failed: {failure.message}")
        see = f" (see {self._store.root / failure.log})" if failure.log else ""
        self._warn(f"{job.label} failed: {failure.message}{see}")
        return True


class Pruner:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._losers: dict[str, Job] = {}

    def note_ended(self, study: Study) -> None:
        assert study.settled is not None
        tuning = study.tuning
        tried = ancestry(tuning.tried(study.settled))
        winning = ancestry(tuning.jobs(configured(type(tuning.start), study.settled.config))) if tried else {}
        self._losers |= {key: job for key, job in tried.items() if key not in winning}

    def prune(self, goals: Iterable[Job], recorded: Collection[str], running: Iterable[Job]) -> None:
        """`recorded` holds the keys of all the stages that current records rest on."""
        planner = self._planner
        undecided = [job for study in planner.studies if not study.settled for job in study.tuning.considered]
        needed = ancestry([*goals, *undecided, *running]) if self._losers else {}
        for key in [key for key in self._losers if key not in needed and key not in recorded]:
            job = self._losers.pop(key)
            if planner.store.free(key):
                planner.forget(job)


class Scheduler:
    def __init__(
        self,
        planner: Planner,
        display: ProgressDisplay,
        record: Recorder,
        on_end: Callable[[Job], None] = lambda job: None,
    ) -> None:
        self._planner, self._display, self._record, self._on_end = planner, display, record, on_end
        self._attempts, self._pruner = Attempts(planner.store, display.warn), Pruner(planner)
        self._running: dict[str, Job] = {}
        self.store = planner.store
        self._refresh()

    @property
    def finished(self) -> bool:
        return not self.survey.wanted and not self._running

    def next_job(self, fits: Callable[[Job], bool] = lambda job: True) -> Job | None:
        wanted = self.survey.wanted
        for job in wanted.values():
            is_ready = job.key not in self._running and not any(upstream.key in wanted for upstream, _ in job.inputs)
            if is_ready and fits(job):
                self._running[job.key] = job
                return job
        return None

    def advance(self, job: Job, share: float) -> None:
        self._display.advance(job, share)

    def warn(self, message: str) -> None:
        self._display.warn(message)

    def give_back(self, job: Job) -> None:
        del self._running[job.key]
        self._planner.forget(job)
        self._refresh()

    def finish(self, job: Job, failure: Failure | None) -> None:
        if self._attempts.is_last(job, failure):
            self._display.finish(job)
        if failure is None:
            self._on_end(job)
        self.give_back(job)

    def _refresh(self) -> None:
        self.survey = survey = self._planner.survey(self._attempts.failures)
        recorded = self._record(survey)
        for study in survey.settled:
            self._pruner.note_ended(study)
        if survey.settled or self.finished:
            self._pruner.prune(survey.goals, recorded, self._running.values())
        self._display.expect(survey.jobs)
