"""One command at a time writes to a run folder. The system frees the lock of one that dies."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from bench.console import say
from bench.errors import UsageError
from bench.failures import disk_full_message, is_disk_full
from bench.store import Store

LOCK = ".lock"


@contextmanager
def exclusive(store: Store) -> Iterator[None]:
    lock = FileLock(store.root / LOCK)
    try:
        store.root.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another command to finish with {store.root}.")
        lock.acquire()
    except OSError as error:
        raise UsageError(f"cannot write to {store.root} ({error.strerror}). Choose another --out.") from error
    try:
        store.clear_drafts()  # those of a command that was killed
        yield
    except Exception as error:
        if is_disk_full(error):
            raise OSError(disk_full_message(store.root)) from error
        raise
    finally:
        store.clear_drafts()
        lock.release()


def is_locked(store: Store) -> bool:
    try:
        with FileLock(store.root / LOCK, blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # a folder that this user cannot write to
        return False
