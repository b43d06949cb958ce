"""Counts repeated rows. Case, spacing and punctuation never tell two texts apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from bench.tasks import Task


@dataclass(frozen=True)
class Repeats:
    """Rows of `split` whose texts are those of an earlier row of it, or of a row of train."""

    split: str
    of: str
    rows: int
    duplicates: int
    """In either order of two texts."""
    swapped: int
    """The duplicates that match only with the two texts swapped."""
    contradictory: int
    """The duplicates whose label no matching row has."""


def count_repeats(task: Task) -> Iterator[Repeats]:
    train, dev = (
        pd.DataFrame({"as_given": split.folded_texts, "either": split.texts_in_either_order, "label": split.labels})
        for split in (task.train, task.dev)
    )
    matches = ["either"], ["as_given"], ["either", "label"]
    for name, rows in (("train", train), ("dev", dev)):
        yield _repeats(name, name, len(rows), *(int(rows.duplicated(columns).sum()) for columns in matches))
    shared = (len(dev.merge(train[columns].drop_duplicates(), on=columns)) for columns in matches)
    yield _repeats("dev", "train", len(dev), *shared)


def _repeats(split: str, of: str, rows: int, in_either_order: int, as_given: int, with_label: int) -> Repeats:
    return Repeats(split, of, rows, in_either_order, in_either_order - as_given, in_either_order - with_label)
