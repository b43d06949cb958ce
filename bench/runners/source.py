"""What a runner needs from whoever decides the work."""

from collections.abc import Callable
from typing import Protocol

from bench.failures import Failure
from bench.jobs import Job
from bench.store import Store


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
