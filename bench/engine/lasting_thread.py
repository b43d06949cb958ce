"""Runs all of a process's graphed jobs in one thread.

Torch keeps the state of CUDA graphs by thread, and before 2.13 asserts in any thread but the first. Tune starts a new
thread for each trial.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue

from bench.engine.classifier import Progress

_THREAD = ThreadPoolExecutor(1, thread_name_prefix="bench-graphs")


class _Abandoned(BaseException):
    """Ends a job whose caller was interrupted."""


def in_lasting_thread(work: Callable[[Progress], None], progress: Progress) -> None:
    """`progress` is still called in this thread, which is the one that Tune stops."""
    shares: SimpleQueue[float | None] = SimpleQueue()
    is_abandoned = threading.Event()

    def relay(share: float) -> None:
        if is_abandoned.is_set():
            raise _Abandoned
        shares.put(share)

    running = _THREAD.submit(work, relay)
    running.add_done_callback(lambda _: shares.put(None))
    try:
        for share in iter(shares.get, None):
            progress(share)
    finally:
        is_abandoned.set()
        wait([running])
    running.result()
