"""The driver's side of a run: hands out jobs whose inputs exist, and records cells as they finish."""

from collections.abc import Callable

from bench.jobs import Job
from bench.planner import Planner
from bench.progress import ProgressDisplay
from bench.results.ledger import Ledger
from bench.results.records import Cell


class Scheduler:
    def __init__(self, planner: Planner, display: ProgressDisplay, command: Callable[[str, str], str]) -> None:
        """`command` gives the command line that repeats a method on a task."""
        self._planner, self._display, self._command = planner, display, command
        self._ledger = Ledger(planner.folder, planner.cells)
        self._running: set[str] = set()
        self._failures: dict[str, str] = {}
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
                self._running.add(job.key)
                return job
        return None

    def advance(self, job: Job, share: float) -> None:
        self._display.advance(job, share)

    def finish(self, job: Job, error: str | None) -> None:
        self._running.remove(job.key)
        self._planner.graph.forget(job)
        if error is None and self._planner.graph.receipt(job) is None:
            error = "its output is not in the run folder"
        if error is not None:
            self._failures[job.key] = f"{job.stage.kind} failed: {error}"
            log = self.store.log(job.key)
            self._display.say(f"error: {job.label} failed: {error}" + (f" (see {log})" if log.exists() else ""))
        self._display.finish(job)
        self._refresh()

    def _refresh(self) -> None:
        folder = self._planner.folder
        self.survey = survey = self._planner.survey(self._failures)
        for study in self._planner.studies:
            if study.settled and study.unsaved:
                folder.save_selection(study.inputs.task.name, study.tuning.key, study.settled)
                study.unsaved = False
        records = dict(survey.recorded)
        for cell in survey.scorable:
            record, predictions = cell.score(self.store, self._command(cell.method.name, cell.inputs.task.name))
            folder.save_record(cell.record_name, record, predictions)
            records[cell.record_name] = record
        self.failed_cells += survey.failed
        if records or survey.failed:
            reasons = self._ledger.publish(records, survey.failed)
            if new := [reason for reason in reasons if reason not in self._superseded]:
                self._superseded.update(new)
                self._display.say(
                    f"warning: earlier records in this folder differ in {new[0]}. They are kept, but leave the "
                    "leaderboard until their command is repeated."
                )
        self._display.expect(survey.jobs)
