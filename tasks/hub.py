"""Reads one split of a Hugging Face dataset. `datasets` runs no code from it."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bench.tasks.errors import TaskError
from bench.tasks.taskfile import SplitFile, TaskFile


def read_hub_split(
    spec: TaskFile, split: SplitFile, folder: Path, label_names: Sequence[str]
) -> tuple[Path, pd.DataFrame]:
    """A name for messages, and the rows. Its own class names replace its numbers, which copies differ in."""
    import datasets  # takes a second or more

    source = split if split.dataset else spec
    name = source.dataset or ""
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    local = folder / Path(name).expanduser()
    try:
        rows = datasets.load_dataset(
            str(local) if local.is_dir() else name, source.config, split=split.split, revision=source.revision
        )
    except Exception as error:  # it raises many kinds, its own and those of its HTTP client
        reason = " ".join(str(error).split())[:300]
        raise TaskError(
            f"cannot load split {split.split!r} of the dataset {name!r}: {reason} Check the names and the network."
        ) from error
    frame = rows.to_pandas().set_axis(range(1, len(rows) + 1))
    for column, feature in rows.features.items():
        if isinstance(feature, datasets.ClassLabel) and column.casefold() in map(str.casefold, label_names):
            frame[column] = frame[column].map({-1: "-", **dict(enumerate(feature.names))})
    shown = local.resolve().name if local.is_dir() else name.replace("/", ":")
    return Path(f"{shown}[{split.split}]"), frame
