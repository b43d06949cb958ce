"""Stores each search and each run as it ends, and keeps the run folder's manifest current."""

from collections.abc import Callable

from bench.failures import Fault
from bench.hashing import key_of
from bench.jobs import Job
from bench.planning.planner import NOT_ITS_FAULT, Planner, Survey
from bench.planning.request import LoadedSpec
from bench.recording.runs import score_run
from bench.recording.tracking import Tracking
from bench.results.ledger import Ledger
from bench.results.records import RunEntry, StageSummary


class Bookkeeper:
    def __init__(self, planner: Planner, loaded: LoadedSpec, warn: Callable[[str], None], tracking: Tracking) -> None:
        self._tracking = tracking
        self._folder, self._store, self._spec, self._warn = planner.folder, planner.store, loaded.spec, warn
        self._typed_as = {task.name: word for word, task in loaded.tasks.items()}
        self._ledger = Ledger(planner.folder, planner.runs)
        self._said: set[str] = set()
        self.failed: list[RunEntry] = []

    def record(self, survey: Survey) -> set[str]:
        """Returns the keys of all the stages that the folder's current records rest on."""
        for study in survey.settled:
            study.save()
        records, faults = dict(survey.recorded), list(survey.faults)
        for run in survey.scorable:
            try:
                record, predictions = score_run(run, self._store, self._spec, self._typed_as[run.inputs.task.name])
            except NOT_ITS_FAULT:
                raise
            except (Exception, SystemExit) as error:  # a plugin's decision rule runs here
                faults.append((run.entry, Fault.of("its decision rule", error)))
                continue
            records[run.record_name] = self._folder.save_record(run.record_name, record, predictions)
        failed = [*survey.failed, *(self._logged(entry, fault) for entry, fault in faults)]
        self.failed += failed
        for reason in self._ledger.publish(records, failed)[:1]:
            self._warn_once(
                f"earlier records in this folder differ in {reason}. They are kept, but leave the leaderboard until "
                "their command is repeated."
            )
        for record in records.values():
            self._tracking.send_run(record)
        return self._ledger.stages

    def stage_ended(self, job: Job) -> None:
        if self._spec.trackers and (receipt := self._store.receipt(job.key)):
            self._tracking.send_stage(StageSummary(**receipt.summary), job.context.task, job.seed)

    def _logged(self, entry: RunEntry, fault: Fault) -> RunEntry:
        log = self._store.write_log(key_of(entry.task, entry.method), fault.trace)
        see = f" (see {self._store.root / log})" if log else ""
        self._warn_once(f"{entry.method} on {entry.task}: {fault.message}{see}")
        return entry.failed(fault.message, log, own_fault=True)

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._warn(message)
