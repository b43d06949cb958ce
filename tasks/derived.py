"""Splits that a task makes from its training rows: a held-out dev set, and a test set with a planted cue flipped."""

from dataclasses import replace

import numpy as np

from bench.tasks.errors import TaskError
from bench.tasks.splits import Split
from bench.tasks.taskfile import Cue

FLIPPED = "flipped"


def hold_out(train: Split, name: str, share: float, seed: int) -> tuple[Split, Split]:
    """The rest, and `share` of each class. A class keeps at least one row for training."""
    order, held = np.random.RandomState(seed).permutation(len(train)), np.zeros(len(train), dtype=bool)
    for label in np.unique(train.labels):
        rows = order[train.labels[order] == label]
        held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    if not held.any():
        raise TaskError(f"{train.origin.file}: no label occurs twice, so no {name} set can be held out. Add rows.")
    rest, part = (train.take(np.flatnonzero(chosen)) for chosen in (~held, held))
    origin = replace(train.origin, rows=len(part), unlabelled=0, notes=("held out of train",))
    part = replace(part, name=name, origin=origin, left_out=())
    return replace(rest, origin=replace(train.origin, rows=len(rest))), part


def with_cue(split: Split, cue: Cue, text: int) -> Split:
    """A word at the start of one text, where truncation cannot reach it. In `flipped` it always names a wrong class."""
    classes, strength = len(split.space.names), 0.0 if split.name == FLIPPED else cue.strength
    random = np.random.RandomState([cue.seed, *split.name.encode()])
    agrees = random.permutation(len(split)) < round(strength * len(split))
    named = np.where(agrees, split.labels, (split.labels + random.randint(1, classes, len(split))) % classes)
    words, texts = cue.words or [f"cue{index}" for index in range(classes)], split.texts.copy()
    texts.iloc[:, text] = [f"{words[index]} {own}" for index, own in zip(named, texts.iloc[:, text], strict=True)]
    notes = (*split.origin.notes, f"a planted cue is right in {100 * strength:g}%")
    return replace(split, texts=texts, origin=replace(split.origin, notes=notes))
