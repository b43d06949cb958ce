"""What a runner needs from whoever decides the work, and the runner that needs no Ray."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from bench.core.failures import Failure
from bench.core.store import Store
from bench.engine.devices import Resources
from bench.engine.jobs import Job
from bench.engine.worker import attempt


class JobSource(Protocol):
    store: Store

    @property
    def finished(self) -> bool: ...

    def next_job(self, fits: Callable[[Job], bool] = lambda job: True) -> Job | None:
        """A job whose inputs exist and that fits, or None until a running one ends."""

    def advance(self, job: Job, share: float) -> None: ...

    def finish(self, job: Job, failure: Failure | None) -> None: ...

    def give_back(self, job: Job) -> None:
        """For a job that was stopped through no fault of its own."""

    def warn(self, message: str) -> None: ...


def run_locally(scheduler: JobSource, resources: Resources) -> None:
    while job := scheduler.next_job():
        scheduler.finish(job, attempt(job, scheduler.store, resources, partial(scheduler.advance, job)))
