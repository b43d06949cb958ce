"""Tasks whose rows come from a plugin's function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bench.tasks.errors import TaskError
from bench.tasks.reading import checked_task_file
from bench.tasks.taskfile import TaskFile

IN_DISTRIBUTION = ("train", "dev", "test")


@dataclass(frozen=True, eq=False)
class GeneratedTask:
    name: str
    keys: Mapping[str, Any]
    """Those of a task file."""
    of: Callable[[], Mapping[str, pd.DataFrame]]

    def made(self, changes: Mapping[str, Any]) -> tuple[TaskFile, dict[str, pd.DataFrame]]:
        try:
            frames = self.of()
        except (Exception, SystemExit) as error:
            raise TaskError(f"the function of the task {self.name} failed: {error!r}. Correct it.") from error
        is_whole = isinstance(frames, Mapping) and all(isinstance(own, pd.DataFrame) for own in frames.values())
        if not (is_whole and "train" in frames):
            raise TaskError(f'the function of the task {self.name} must return DataFrames by split, with a "train".')
        splits: dict[str, Any] = {name: {} for name in frames if name in IN_DISTRIBUTION}
        ood = {name: {} for name in frames if name not in IN_DISTRIBUTION} | self.keys.get("ood", {})
        spec = checked_task_file(Path(self.name), {**splits, **self.keys, "name": self.name, "ood": ood, **changes})
        return spec, {name: own.reset_index(drop=True) for name, own in frames.items()}


GENERATED: dict[str, GeneratedTask] = {}
