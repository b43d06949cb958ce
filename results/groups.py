"""A split's groups: each label together with each value of the attribute, or with each subgroup if it has those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.results.auroc import Labels
from bench.results.metrics import GroupCounts

ATTRIBUTE, SUBGROUP = "attribute", "subgroup:"
SMALL_GROUP = 30
"""With fewer examples, a group's accuracy has a standard error of up to 9 points or more."""


@dataclass(frozen=True, eq=False)
class Groups:
    """Only groups that have an example. An example may be in several subgroups, or in none."""

    values: list[str]
    labels: Labels
    """Like `values`, one for each group."""
    members: Labels
    """[example | group, membership]"""

    @cached_property
    def sizes(self) -> Labels:
        return np.bincount(self.members[1])

    def counts(self, right: NDArray[np.bool_]) -> GroupCounts:
        return GroupCounts(self.labels, self.sizes, np.bincount(self.members[1], right[self.members[0]]))


def is_group_column(name: object) -> bool:
    return name == ATTRIBUTE or str(name).startswith(SUBGROUP)


def groups_of(details: pd.DataFrame, gold: Labels) -> Groups | None:
    """`details` has a row for each example. None if the split has no attribute."""
    if ATTRIBUTE not in details or details[ATTRIBUTE].isna().any():
        return None
    if subgroups := [name for name in details.columns if name.startswith(SUBGROUP)]:
        rows, places = np.nonzero((details[subgroups] == "yes").to_numpy(bool))
        values = [name.removeprefix(SUBGROUP) for name in subgroups]
    else:
        places, names = pd.factorize(details[ATTRIBUTE], sort=True)
        rows, values = np.arange(len(details)), list(map(str, names))
    if not len(rows):
        return None
    used, groups = np.unique(gold[rows].astype(np.int64) * len(values) + places, return_inverse=True)
    return Groups([values[place] for place in used % len(values)], used // len(values), np.stack([rows, groups]))
