"""Lets a plugin read a data file whose content enters the keys of its results."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_READ: ContextVar[list[str] | None] = ContextVar("the checksums of the files that a plugin has read", default=None)


def data_file(path: str | os.PathLike[str]) -> bytes:
    """The content of a file that a plugin needs. If the file changes, the plugin's methods are trained again.

    Call it at the top of the plugin. A relative path starts from the plugin's folder, or a notebook's.
    """
    caller = sys._getframe(1)
    # Outside a plugin's file, as in a notebook, the content counts because a method's globals are hashed by value.
    if (read := _READ.get()) is None and caller.f_code.co_name != "<module>":
        raise ValueError("call data_file at the top of the plugin, as keys are made before its functions run")
    content = (Path(caller.f_globals.get("__file__", "")).parent / Path(path).expanduser()).read_bytes()
    if read is not None:
        read.append(hashlib.sha256(content).hexdigest())
    return content


@contextmanager
def noting_data_files() -> Iterator[list[str]]:
    """Yields the list that gets the checksum of each file that is read in the block."""
    token = _READ.set(read := list[str]())
    try:
        yield read
    finally:
        _READ.reset(token)
