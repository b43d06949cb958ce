"""Why a job did not finish, which decides what the run does next."""

import errno
import os
import traceback
from dataclasses import dataclass
from typing import Literal, Self

Cause = Literal["method", "fault", "died", "disk"]
"""
method: it would recur with the same settings, as a NaN loss does. A trial that meets it loses.
fault: any other exception, which fails the runs that rest on the job.
died: the worker or its node went away, so the job is tried again.
disk: nothing more can be stored, so the run stops.
"""

LESS_MEMORY = "try --set micro_batch=8, or fewer --workers"


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    log: str | None = None
    """Relative to the run folder."""


@dataclass(frozen=True)
class Fault:
    """An exception that a method's own code raised outside any job."""

    message: str
    trace: str

    @classmethod
    def of(cls, part: str, error: BaseException) -> Self:
        return cls(f"{part} failed: {in_one_line(error)}", "".join(traceback.format_exception(error)))


def in_one_line(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"its code called sys.exit({error.code!r}); raise an exception instead"
    return f"{type(error).__name__}: {error}".splitlines()[0]


def is_disk_full(error: BaseException) -> bool:
    """By its text, as safetensors and pyarrow wrap the system's error in their own."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def disk_full_message(folder: object) -> str:
    return (
        f"the disk is full, so nothing more can be written to {folder}. Finished stages are kept. "
        "Free some space (`bench clean` may help), and repeat the command."
    )
