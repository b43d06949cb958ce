"""Reads which examples each run got right, from the predictions that are stored beside the records."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.results import examples
from bench.results.auroc import Labels
from bench.results.errors import ResultsError
from bench.results.predictions import ROUNDING, indices, path_of, read_predicted
from bench.results.records import Record
from bench.results.sources import Column, Score, Seeds

Run = tuple[Path, Record]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Of one split. Records that share a table have equal digests, so an example has the same place in each."""

    examples: pd.DataFrame
    right: dict[str, NDArray[np.bool_]]
    """[seed, example], for each method whose every seed has its predictions."""

    @property
    def described(self) -> bool:
        """Whether overlaps and clusters are known. If not, `examples` holds only what the predictions say."""
        return set(examples.SEEN_IN) <= set(self.examples.columns)


def read_outcomes(scores: Mapping[Column, Mapping[str, Seeds]], task: str) -> dict[Column, Outcomes]:
    columns = {column: by_method for column, by_method in scores.items() if column[0] == task}
    runs = {
        (method, seed): (score.folder, score.record)
        for by_method in columns.values()
        for method, seeds in by_method.items()
        for seed, score in seeds.items()
        if score.folder and score.record
    }
    with ThreadPoolExecutor(2) as pool:
        predicted = dict(zip(runs, pool.map(lambda run: read_predicted(*run), runs.values()), strict=True))
    outcomes = {}
    for (_, split), by_method in columns.items():
        usable = {name: seeds for name, seeds in by_method.items() if all(predicted.get((name, s)) for s in seeds)}
        if usable:
            table, gold = _examples([runs[method, seed] for method in usable for seed in usable[method]], split)
            right = defaultdict(list)
            for method, seeds in usable.items():
                for seed, score in seeds.items():
                    right[method].append(_checked(predicted[method, seed][split] == gold, score))
            outcomes[task, split] = Outcomes(table, {method: np.stack(rows) for method, rows in right.items()})
    return outcomes


def _examples(runs: Sequence[Run], split: str) -> tuple[pd.DataFrame, Labels]:
    """The stored table of examples, by preference that of a trained run. Without one, what the predictions say."""
    one_of_each = {(bool(record.external), root): record for root, record in runs}
    for (_, root), record in sorted(one_of_each.items()):
        if (table := examples.load(examples.ExampleFiles.of(root, record.task, record.data, split).facts)) is not None:
            labels = table.attrs["labels"]
            break
    else:
        table, labels = pd.read_parquet(path_of(*runs[0])), list(runs[0][1].scores[split].predicted)
        table = table[table["split"] == split].dropna(axis="columns", how="all")
    codes, names = pd.factorize(table["gold"])
    return table, indices(list(names), labels)[codes]


def _checked(right: NDArray[np.bool_], score: Score) -> NDArray[np.bool_]:
    if abs(100 * np.count_nonzero(right) / len(right) - score.accuracy) > ROUNDING:
        raise ResultsError(
            f"the predictions of {score.run} on {score.split} do not give the accuracy in its record. "
            "Delete that record, and repeat the command that made it."
        )
    return right
