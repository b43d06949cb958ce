"""Splits that a task makes from its training rows: a held-out dev set, and a test set with a planted cue flipped."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from bench.tasks.errors import TaskError
from bench.tasks.splits import HELD_OUT, Split
from bench.tasks.taskfile import Cue

FLIPPED = "flipped"
LEAST_OF_THE_WANTED = 0.5


def hold_out(train: Split, name: str, share: float, seed: int, family: NDArray[np.int64]) -> tuple[Split, Split]:
    """The rest, and about `share` of each class, in whole families. A class keeps at least one row for training."""
    sizes = np.bincount(train.labels)
    if sizes.max() < 2:
        raise TaskError(f"{train.origin.file}: no label occurs twice, so no {name} set can be held out. Add rows.")
    wanted = np.minimum(np.maximum(np.round(share * sizes), 1), np.maximum(sizes - 1, 0))
    held = _draw(train.labels, family, wanted, seed)
    if held.sum() < wanted.sum() * LEAST_OF_THE_WANTED:
        raise TaskError(
            f"{train.origin.file}: no {name} set can be held out, as copies, near-copies and the rows of one `cluster` "
            f"or `holdout_by` value stay together, and the largest such family has {np.bincount(family).max():,} of "
            f"the {len(train):,} rows. Add other rows, or give the task a file for {name}."
        )
    rest, part = (train.take(np.flatnonzero(chosen)) for chosen in (~held, held))
    origin = replace(train.origin, rows=len(part), unlabelled=0, notes=(HELD_OUT,))
    part = replace(part, name=name, origin=origin, left_out=(), may_repeat_train=False)
    return replace(rest, origin=replace(train.origin, rows=len(rest))), part


def _draw(
    labels: NDArray[np.int64], family: NDArray[np.int64], wanted: NDArray[np.float64], seed: int
) -> NDArray[np.bool_]:
    """Takes the families in random order, each if it brings the count of each label nearer to the wanted one."""
    order = np.random.RandomState(seed).permutation(len(labels))
    # A family takes the place of its first row, as that of any row would favour large families.
    in_order = family[order[np.isin(order, np.unique(family, return_index=True)[1])]].tolist()
    members: dict[int, Counter[int]] = defaultdict(Counter)
    for number, label in zip(family.tolist(), labels.tolist(), strict=True):
        members[number][label] += 1
    lacking, left = wanted.tolist(), np.bincount(labels).tolist()

    def leaves_every_class(number: int) -> bool:
        return all(count < left[label] for label, count in members[number].items())

    taken = []
    for number in filter(leaves_every_class, in_order):
        counts = members[number].items()
        if sum(abs(lacking[label] - count) - abs(lacking[label]) for label, count in counts) < 0:
            taken.append(number)
            for label, count in counts:
                lacking[label] -= count
                left[label] -= count
    if np.isin(family, taken).sum() < wanted.sum() * LEAST_OF_THE_WANTED:
        # The other families are all larger than is wanted, as when each is one of a few sites. One of them will do.
        spare = filter(leaves_every_class, sorted(set(in_order) - set(taken), key=lambda n: (members[n].total(), n)))
        taken += [number for number in islice(spare, 1) if members[number].total() <= len(labels) / 2]
    return np.isin(family, taken)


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
