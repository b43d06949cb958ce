"""Decides what `--log` sends, and when: a stage's curves as it ends, and a run's scores once its record is stored."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.failures import in_one_line
from bench.recording.trackers import SENDERS, Entry, destination
from bench.results.files import shareable_settings
from bench.results.metrics import MEASURES
from bench.results.records import Record, StageSummary

FOLDER = "trackers"
SENT = "sent-v1"
"""Holds an empty file for each entry that an address has had, so that a repeated command sends none twice."""


class Tracking:
    def __init__(self, names: Sequence[str], root: Path, warn: Callable[[str], None]) -> None:
        self._names, self._root, self._warn = list(names), root, warn

    def send_stage(self, stage: StageSummary, task: str, seed: int) -> None:
        """A stage knows train and dev only. Methods share stages, so its entry names no method."""
        if self._names and stage.epochs:
            steps = {step: _numbers(epoch) for step, epoch in enumerate(stage.epochs, 1)}
            settings = {"task": task, "seed": seed, "stage": stage.key, "best_epoch": stage.best_epoch}
            name = _path(task, "stages", f"{stage.kind}-seed{seed}-{stage.key[:8]}")
            self._send(stage.key, Entry(name, _path(task, "stages"), settings, steps))

    def send_run(self, record: Record) -> None:
        if not self._names:
            return
        for stage in record.lineage:  # those that ended before the tracker was asked for
            self.send_stage(stage, record.task, record.seed)
        scores = {split: own.model_dump(include=set(MEASURES)) for split, own in record.scores.items()}
        settings = {
            **{name: getattr(record, name) for name in ("method", "task", "seed", "command")},
            "stages": " ".join(stage.key[:8] for stage in record.lineage if stage.epochs),
            **{f"config.{name}": value for name, value in record.config.items()},
        }
        name = _path(record.task, record.method, f"seed{record.seed}-{record.key[:8]}")
        self._send(
            record.key,
            Entry(name, _path(record.task, record.method), shareable_settings(settings), {0: _numbers(scores)}),
        )

    def _send(self, key: str, entry: Entry) -> None:
        for name in list(self._names):
            folder, marker = self._root / FOLDER / name, self._root / FOLDER / SENT / destination(name) / key
            try:
                if not marker.exists():
                    for needed in (folder, marker.parent):
                        needed.mkdir(parents=True, exist_ok=True)
                    SENDERS[name](entry, folder, f"shortcut-bench-{_path(self._root.name)}")
                    marker.touch()
            except (Exception, SystemExit) as error:
                self._names.remove(name)
                self._warn(
                    f"{name} failed ({in_one_line(error)}). The run goes on without it; repeat the command to send "
                    "the rest."
                )


def _numbers(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Nested names are joined by slashes."""
    found: dict[str, float] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            found |= _numbers(value, f"{prefix}{_path(name)}/")
        elif isinstance(value, int | float):
            found[prefix + _path(name)] = float(value)
    return found


def _path(*names: str) -> str:
    """Trackers make files from names, and refuse most punctuation."""
    return "/".join(re.sub(r"[^\w.-]|^\.", "_", name)[:100] for name in names)
