"""Frees the weights of losing trials, unless a current record or a pending stage rests on them."""

from collections.abc import Collection, Iterable

from bench.jobs import Job
from bench.planning.graph import ancestry
from bench.planning.planner import Planner
from bench.planning.study import Study


class Pruner:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._losers: dict[str, Job] = {}

    def note_ended(self, study: Study) -> None:
        assert study.settled is not None
        tuning = study.tuning
        tried = ancestry(tuning.tried(study.settled))
        winning = ancestry(tuning.jobs(tuning.start.configured(study.settled.config))) if tried else {}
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
