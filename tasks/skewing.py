"""Subsamples a task's ID splits, so that the attribute agrees with the label in a chosen share of the rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bench.tasks.attributes import group_sizes
from bench.tasks.errors import TaskError
from bench.tasks.labels import fold_label
from bench.tasks.splits import ATTRIBUTE, Split
from bench.tasks.taskfile import LEAST_SKEW


def agreeing_values(train: Split) -> dict[int, str]:
    """For each label, the attribute value of the same name, or else the value that is most over-represented in it."""
    sizes = group_sizes(train)
    by_name = {fold_label(str(value)): str(value) for value in sizes.columns}
    names = {int(label): fold_label(train.space.names[label]) for label in sizes.index}
    if set(names.values()) <= set(by_name):
        return {label: by_name[name] for label, name in names.items()}
    values = dict(zip(names, map(str, (sizes / sizes.sum()).idxmax(axis="columns")), strict=True))
    if len(set(values.values())) > 1:
        return values
    # The attribute is spread exactly evenly, so any pairing is as good as another.
    return {label: str(sizes.columns[place % sizes.shape[1]]) for place, label in enumerate(names)}


def skewed(split: Split, skew: float, agreeing: Mapping[int, str]) -> Split:
    """The labels keep their shares. Train gets the one size that every skew allows, so that skews can be compared."""
    order = np.random.RandomState(0).permutation(len(split))
    labels, attribute = split.labels[order], split.details[ATTRIBUTE].to_numpy()[order]
    sides = {}
    for label in np.unique(labels).tolist():
        own, agrees = labels == label, attribute == agreeing.get(label)
        sides[label] = order[own & agrees], order[own & ~agrees]
    lowest, highest = (LEAST_SKEW, 1.0) if split.name == "train" else (skew, skew)
    shares = {
        label: min(len(agree) / highest, len(differ) / (1 - lowest) if lowest < 1 else np.inf)
        / (len(agree) + len(differ))
        for label, (agree, differ) in sides.items()
    }
    if not (share := min(shares.values())):
        name = split.space.names[min(shares, key=shares.__getitem__)]
        raise TaskError(
            f"{split.origin.file}: a skew needs rows of each label whose attribute agrees with it, and rows whose "
            f"attribute does not. In {split.name}, {name!r} has only one kind. Add rows, or leave out `skew`."
        )
    chosen = []
    for agree, differ in sides.values():
        size = max(int(share * (len(agree) + len(differ)) + 1e-9), 1)
        differing = min(max(round((1 - skew) * size), skew < 1), len(differ))
        chosen += [agree[: size - differing], differ[:differing]]
    kept = np.sort(np.concatenate(chosen))
    removed = split.details["id"].iloc[np.setdiff1d(order, kept)]
    return replace(split.take(kept), left_out=(*split.left_out, *removed), agreeing=agreeing)
