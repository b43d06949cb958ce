"""The driver's side of a run: hands out jobs whose inputs exist, and records cells as they finish."""

import errno
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from bench.failures import Failure
from bench.jobs import Job
from bench.planning.planner import Planner
from bench.recording.runs import score_cell
from bench.results.ledger import Ledger
from bench.results.records import Cell
from bench.runners.progress import ProgressDisplay
from bench.runners.pruning import Pruner

MAX_DEATHS = 3
"""Of a job's workers, before the job itself is taken for the cause."""


class Scheduler:
    def __init__(self, planner: Planner, display: ProgressDisplay, command: Callable[[str, str], str]) -> None:
        """`command` gives the command line that repeats a method on a task."""
        self._planner, self.display, self._command = planner, display, command
        self._ledger, self._pruner = Ledger(planner.folder, planner.cells), Pruner(planner)
        self._searching = planner.studies
        self._running: dict[str, Job] = {}
        self._failures: dict[str, Failure] = {}
        self._deaths: Counter[str] = Counter()
        self._superseded: set[str] = set()
        self.store = planner.store
        self.failed_cells: list[Cell] = []
        self._refresh()

    @property
    def finished(self) -> bool:
        return not self.survey.wanted and not self._running

    def next_job(self) -> Job | None:
        wanted = self.survey.wanted
        for job in wanted.values():
            if job.key not in self._running and not any(upstream.key in wanted for upstream, _ in job.inputs):
                self._running[job.key] = job
                return job
        return None

    def advance(self, job: Job, share: float) -> None:
        self.display.advance(job, share)

    def give_back(self, job: Job) -> None:
        """For a job that was stopped through no fault of its own."""
        del self._running[job.key]
        self._planner.forget(job)
        self._refresh()

    def finish(self, job: Job, failure: Failure | None) -> None:
        del self._running[job.key]
        self._planner.forget(job)
        stored = self._planner.graph.receipt(job) is not None
        if failure is None and not stored:
            failure = Failure("fault", "its output is not in the run folder")
        if failure and failure.cause == "disk":
            raise OSError(errno.ENOSPC, failure.message)
        self._deaths[job.key] += bool(failure and failure.cause == "died")
        if failure and failure.cause == "died" and self._deaths[job.key] < MAX_DEATHS:
            self.display.say(f"warning: the worker of {job.label} died. Another goes on from its last finished epoch.")
        else:
            if failure:
                self._fail(job, failure)
            self.display.finish(job)
        self._refresh()

    def _fail(self, job: Job, failure: Failure) -> None:
        self._failures[job.key] = replace(failure, message=f"{job.stage.kind} failed: {failure.message}")
        see = f" (see {self.store.root / failure.log})" if failure.log else ""
        self.display.say(f"warning: {job.label} failed: {failure.message}{see}")

    def _refresh(self) -> None:
        self.survey = survey = self._planner.survey(self._failures)
        ended = [study for study in self._searching if study.settled]
        self._searching = [study for study in self._searching if not study.settled]
        for study in ended:
            study.save()
            self._pruner.note_ended(study)
        records = dict(survey.recorded)
        for cell in survey.scorable:
            record, predictions = score_cell(cell, self.store, self._command(cell.method.name, cell.inputs.task.name))
            self._planner.folder.save_record(cell.record_name, record, predictions)
            records[cell.record_name] = record
        self.failed_cells += survey.failed
        reasons = self._ledger.publish(records, survey.failed)
        if new := [reason for reason in reasons if reason not in self._superseded]:
            self._superseded.update(new)
            self.display.say(
                f"warning: earlier records in this folder differ in {new[0]}. They are kept, but leave the "
                "leaderboard until their command is repeated."
            )
        if ended or self.finished:
            self._pruner.prune(survey.goals, self._ledger.stages, self._running.values())
        self.display.expect(survey.jobs)
