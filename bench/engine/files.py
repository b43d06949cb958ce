"""safetensors makes files that only their owner can read. These get the permissions of any other new file."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path


def give_usual_permissions(paths: Iterable[Path]) -> None:
    for path in paths:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (ordinary := Path(scratch, "new")).touch()
            shutil.copymode(ordinary, path)
