"""Decides what the end of a job means: that it is done, is to be tried again, has failed, or stops everything."""

import errno
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from bench.failures import Failure
from bench.jobs import Job
from bench.store import Store

MAX_DEATHS = 3
"""After this many of a job's workers have died, the job itself is taken for the cause."""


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
        self._deaths[job.key] += failure.cause == "died"
        if failure.cause == "died" and self._deaths[job.key] < MAX_DEATHS:
            self._warn(f"the worker of {job.label} died. Another goes on from its last finished epoch.")
            return False
        self.failures[job.key] = replace(failure, message=f"{job.stage.kind} failed: {failure.message}")
        see = f" (see {self._store.root / failure.log})" if failure.log else ""
        self._warn(f"{job.label} failed: {failure.message}{see}")
        return True
