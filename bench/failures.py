"""Why a job did not finish, which decides what the run does next."""

import errno
import os
from dataclasses import dataclass
from typing import Literal

Cause = Literal["method", "fault", "died", "disk"]
"""
method: it would recur with the same settings, as a NaN loss does. A trial that meets it loses.
fault: any other exception, which fails the cells that rest on the job.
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


def is_disk_full(error: BaseException) -> bool:
    """By its text, as safetensors and pyarrow wrap the system's error in their own."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def disk_full_message(folder: object) -> str:
    return (
        f"the disk is full, so nothing more can be written to {folder}. Finished stages are kept. "
        "Free some space (`bench clean` may help), and repeat the command."
    )
