"""Gathers scores from run folders and plain tables."""

import math
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from bench.results.errors import ResultsError
from bench.results.folder import RunFolder
from bench.results.records import Cell, Record

SCORE_COLUMNS = ("method", "task", "split", "seed", "accuracy")

Column = tuple[str, str]
"""(task, split)"""


@dataclass(frozen=True)
class Score:
    method: str
    task: str
    split: str
    seed: int
    accuracy: float
    source: str
    """Where it was read, for error messages."""
    record: Record | None = None
    folder: Path | None = None

    @property
    def stands_for_record(self) -> bool:
        """True for one score of each record."""
        return self.record is not None and self.split == next(iter(self.record.scores))

    @property
    def run(self) -> str:
        return f"{self.method} on {self.task}, seed {self.seed} ({self.source})"


Seeds = dict[int, Score]
"""One method on one split, by seed and in order."""


@dataclass(frozen=True)
class Results:
    scores: list[Score]
    unfinished: list[Cell] = field(default_factory=list)
    superseded: int = 0
    repeated: int = 0
    """Runs that more than one folder holds."""

    @cached_property
    def records(self) -> list[Record]:
        records = {(score.task, score.method, score.seed): score.record for score in self.scores if score.record}
        return [records[place] for place in sorted(records)]

    @property
    def trained(self) -> list[Record]:
        """The records that are not of outside models."""
        return [record for record in self.records if not record.external]

    @property
    def methods(self) -> list[str]:
        return sorted({score.method for score in self.scores} | {cell.method for cell in self.unfinished})

    @property
    def tasks(self) -> list[str]:
        return sorted({score.task for score in self.scores} | {cell.task for cell in self.unfinished})

    def only(self, methods: Collection[str], tasks: Collection[str]) -> "Results":
        scores = [score for score in self.scores if score.method in methods and score.task in tasks]
        unfinished = [cell for cell in self.unfinished if cell.method in methods and cell.task in tasks]
        return replace(self, scores=scores, unfinished=unfinished)


def from_folder(root: Path) -> Results:
    folder = RunFolder.existing(root)
    cells = folder.manifest().cells
    records = {cell.record: folder.record(cell.record) for cell in cells if cell.record}
    scores = [
        Score(record.method, record.task, split, record.seed, score.accuracy, str(root), record, root)
        for record in records.values()
        for split, score in record.scores.items()
    ]
    return Results(scores, [cell for cell in cells if not cell.record], len(folder.record_names() - set(records)))


def from_table(cells: pd.DataFrame, places: Sequence[str]) -> Results:
    """`cells` holds SCORE_COLUMNS as text, and `places` says where each row stands in its file."""
    scores = []
    rows = cells[list(SCORE_COLUMNS)].fillna("").itertuples(index=False)
    for place, (method, task, split, seed_text, accuracy_text) in zip(places, rows, strict=True):
        if not (method and task and split):
            raise ResultsError(f"{place}: the method, task or split is empty. Fill it in or remove the row.")
        seed, accuracy = _number(seed_text), _number(accuracy_text.removesuffix("%"))
        if not seed.is_integer():
            raise ResultsError(f"{place}: the seed {seed_text!r} is not a whole number. Correct it.")
        if not 0 <= accuracy <= 100:
            raise ResultsError(
                f"{place}: {method} on {task}/{split}, seed {seed_text}, has the accuracy {accuracy_text!r}. "
                "Give a percentage from 0 to 100, or remove the row."
            )
        scores.append(Score(method, task, split, int(seed), accuracy, place))
    if 0 < max(score.accuracy for score in scores) <= 1:
        raise ResultsError(
            f"{places[0]} onwards: no accuracy is above 1, so these look like fractions. Multiply them by 100."
        )
    return Results(scores)


def fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _number(text: str) -> float:
    """A comma is a decimal mark: no accuracy reaches the thousands. Anything unreadable is NaN."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan
