"""What a runner needs from whoever decides the work, and the runner that needs no Ray."""

import math
import time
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


class OutOfTime(BaseException):
    """The deadline has passed. It is no failure of the stage that it ends."""


def run_locally(scheduler: JobSource, resources: Resources, deadline: float = math.inf) -> None:
    """`deadline` is on the clock of `time.monotonic`."""

    def advance(job: Job, share: float) -> None:
        if time.monotonic() > deadline:
            raise OutOfTime
        scheduler.advance(job, share)

    while job := scheduler.next_job():
        advance(job, 0)
        failure = attempt(job, scheduler.store, resources, partial(advance, job))
        if failure and failure.cause == "gpu":
            raise OSError(
                f"the GPU failed in {job.label} ({failure.message}), and this process cannot use it again. Finished "
                "epochs are kept; repeat the command."
            )
        scheduler.finish(job, failure)
