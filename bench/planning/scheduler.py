"""Hands out the jobs whose inputs exist, and surveys the run folder afresh when one ends."""

from collections.abc import Callable

from bench.failures import Failure
from bench.jobs import Job
from bench.planning.attempts import Attempts
from bench.planning.planner import Planner, Survey
from bench.planning.progress import ProgressDisplay
from bench.planning.pruning import Pruner

Record = Callable[[Survey], set[str]]
"""Stores the searches and runs that a survey found to have ended. Returns the stages that current records rest on."""


class Scheduler:
    def __init__(
        self,
        planner: Planner,
        display: ProgressDisplay,
        record: Record,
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
