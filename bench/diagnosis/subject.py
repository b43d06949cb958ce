"""The task under diagnosis, in the forms that probes read."""

from collections import defaultdict
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.diagnosis.corpus import Features, Words
from bench.results.auroc import Labels
from bench.tasks import Task
from bench.tasks.columns import fold_column

EXAMPLES, MOST_LABEL_SHARES = 2, 20


class Subject:
    """Rows are those of train, followed by those of dev."""

    def __init__(self, task: Task) -> None:
        self.task, self.train_rows = task, len(task.train)
        self.columns = [str(column) for column in task.train.texts.columns]
        self.labels: Labels = np.concatenate([task.train.labels, task.dev.labels])
        self.texts = np.concatenate([task.train.texts.to_numpy(), task.dev.texts.to_numpy()])
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        self.words = {name: Words.of(self.texts[:, place], numbers) for place, name in enumerate(self.columns)}
        self.vocabulary = list(numbers)
        self.features = {name: Features.of(own, self.vocabulary, self.train_rows) for name, own in self.words.items()}

    @cached_property
    def metadata(self) -> dict[str, "pd.Series[str]"]:
        """The columns beside the texts and the label that both files have."""
        train, dev = self.task.train.others, self.task.dev.others
        assert train is not None and dev is not None
        in_dev = {fold_column(name): name for name in dev.columns}
        return {
            name: pd.concat([train[name], dev[in_dev[fold_column(name)]]], ignore_index=True)
            for name in train.columns
            if fold_column(name) in in_dev
        }

    def label_shares(self, rows: NDArray[np.integer]) -> dict[str, float]:
        """Of the commonest labels among `rows`."""
        sizes = np.bincount(self.labels[rows], minlength=len(self.task.classes))
        commonest = np.argsort(-sizes, kind="stable")[:MOST_LABEL_SHARES]
        return {self.task.classes[label]: float(sizes[label] / len(rows)) for label in commonest}

    def examples(self, rows: NDArray[np.integer], label: int) -> list[dict[str, Any]]:
        """The first of `rows` that have the label."""
        return [
            {**dict(zip(self.columns, self.texts[row], strict=True)), "label": self.task.classes[label]}
            for row in rows[self.labels[rows] == label][:EXAMPLES]
        ]
