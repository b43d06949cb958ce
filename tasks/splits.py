"""A task's examples, in memory."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.tasks.labels import LabelSpace

Standing = Literal["official", "unverified", "unofficial", "generated", "own"]


@dataclass(frozen=True)
class Origin:
    """The file that a split was read from, before any cap on rows."""

    file: str
    rows: int
    standing: Standing
    sha256: str | None = None
    official_rows: int | None = None


@dataclass(frozen=True, eq=False)
class Split:
    name: str
    texts: pd.DataFrame
    """One column per text, in the order that the model reads them."""
    labels: NDArray[np.int64]
    """Indices into `space.names`."""
    space: LabelSpace
    details: pd.DataFrame
    """`id`, then `cluster` and `slice:<column>` where the task file declares them."""
    origin: Origin

    def __len__(self) -> int:
        return len(self.labels)

    def capped(self, rows: int | None) -> Self:
        """A fixed random sample that depends on the number of rows alone, and so never on labels."""
        if rows is None or rows >= len(self):
            return self
        # RandomState's stream is frozen across NumPy releases; Generator's is not.
        keep = np.sort(np.random.RandomState(0).permutation(len(self))[:rows])
        return replace(self, texts=self.texts.iloc[keep], labels=self.labels[keep], details=self.details.iloc[keep])

    @cached_property
    def text_digest(self) -> str:
        return _digest(self.texts.to_numpy().tolist())

    @cached_property
    def digest(self) -> str:
        """Equal for files that hold the same examples, whatever their format."""
        return _digest([self.text_digest, self.labels.tolist(), self.space.of_class])

    @cached_property
    def details_digest(self) -> str:
        return _digest([self.space.names, self.details.to_dict("list")])


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    classes: tuple[str, ...]
    train: Split
    dev: Split
    ood: Mapping[str, Split]
    absent: tuple[str, ...]
    """Optional OOD splits whose file was not found."""
    warnings: tuple[str, ...]
    hypothesis: int | None
    """Which of the two texts a partial-input model reads, or None if there is one text."""

    def capped(self, max_train: int | None, max_eval: int | None) -> Self:
        ood = {name: split.capped(max_eval) for name, split in self.ood.items()}
        return replace(self, train=self.train.capped(max_train), dev=self.dev.capped(max_eval), ood=ood)

    @property
    def scored(self) -> list[Split]:
        return [self.dev, *self.ood.values()]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
