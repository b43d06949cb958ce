"""Finds a task's classes where its file lists none, and names the labels that look like mistakes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from bench.tasks.errors import TaskError
from bench.tasks.labels import fold_label, infer_classes
from bench.tasks.splits import Split
from bench.tasks.tables import Table

RARE_SHARE = 0.1
MISSING_VALUE = re.compile(r"nan|<?na>?|n/a|null|#(n/a|div/0!|value!|ref!|name\?|num!|null!)|\?+")
"""What pandas, R, databases and spreadsheets write in place of a value."""
FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?")
STRAY_MARKS = ".,;:!?'\"` "
MOST_FRACTIONAL_CLASSES = 10
VERY_RARE_ROWS, VERY_RARE_SHARE_OF_MEAN = 30, 0.05
MOST_NAMED = 5


def inferred_classes(train: Table, column: str, task_file: Path, warn: Callable[[str], None]) -> list[str]:
    """`-` and `-1` mark unlabelled rows, except where they are one end of a scale, as in + and -, or 1 and -1."""
    labels = train.cells[column].dropna()
    labels = labels[labels != ""]
    folded = labels.map({label: fold_label(label) for label in labels.unique()})
    sizes, classes = Counter(folded), {fold_label(name): name for name in infer_classes(labels.unique())}
    remedy = f"list the classes under `labels` in {task_file}."

    def first(label: str) -> str:
        return train.place((folded == label).idxmax())

    if "+" not in classes:
        classes.pop("-", None)
    if not all(name.removeprefix("-").isdecimal() for name in classes):
        classes.pop("-1", None)
    if "-1" in classes and "0" in classes and len(classes) > 2 and "-2" not in classes:
        doubt = f"{first('-1')}: the label -1 could be a class, or mark an unlabelled row."
        if (share := sizes["-1"] / len(labels)) < RARE_SHARE:
            raise TaskError(f"{doubt} To say which, {remedy}")
        warn(f"{doubt} As {share:.0%} of the rows have it, it is taken as a class. To be sure, {remedy}")
    for label, name in classes.items():
        if reason := _why_stray(label, sizes, len(labels)):
            raise TaskError(
                f"{first(label)}: the label {name!r} {reason} ({sizes[label]:,} such row(s)). "
                f"Correct or remove the row, or if it is a class, {remedy}"
            )
    if fractions := [label for label in classes if FRACTION.fullmatch(label)]:
        doubt = (
            f"{first(fractions[0])}: {column!r} has {len(classes):,} different values, such as "
            f"{classes[fractions[0]]}, which look like scores and not classes. Group them into classes, or {remedy}"
        )
        if len(classes) > MOST_FRACTIONAL_CLASSES:
            raise TaskError(doubt)
        warn(doubt)
    return list(classes.values())


def doubts_about_classes(classes: Sequence[str], train: Split, dev: Split) -> Iterator[str]:
    in_train, in_dev = (np.bincount(split.labels, minlength=len(classes)) for split in (train, dev))
    usual = in_train[in_train > 0].mean()
    rare = np.flatnonzero((in_train > 0) & (in_train < min(VERY_RARE_ROWS, VERY_RARE_SHARE_OF_MEAN * usual))).tolist()
    if len(rare):
        named = _some([f"{classes[place]!r} ({in_train[place]} of {len(train):,} rows)" for place in rare])
        yield (
            f"{train.origin.file}: very rare in train: {named}. Check for a mistyped label, as methods that balance "
            "the classes give these rows a very large weight."
        )
    # FEVER's official dev set lacks a class by design.
    if len(absent := np.flatnonzero((in_train > 0) & (in_dev == 0)).tolist()) and dev.origin.official_rows is None:
        yield f"{dev.origin.file}: dev has no example of {_some([repr(classes[place]) for place in absent])}."
    if len(unseen := np.flatnonzero((in_train == 0) & (in_dev > 0)).tolist()):
        yield f"{train.origin.file}: train has no example of {_some([repr(classes[place]) for place in unseen])}."


def _why_stray(label: str, sizes: Counter[str], rows: int) -> str | None:
    if MISSING_VALUE.fullmatch(label) and sizes[label] < RARE_SHARE * rows:
        return "looks like a missing value"
    bare = label.strip(STRAY_MARKS)
    if bare != label and bare in sizes and sizes[label] <= max(1, RARE_SHARE * sizes[bare]):
        return f"looks like a mistyped {bare!r}"
    return None


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else "")
