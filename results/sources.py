"""Gathers scores from run folders and plain tables."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from bench.results.errors import ResultsError
from bench.results.folder import RunFolder
from bench.results.metrics import ACCURACY, MEASURES
from bench.results.records import Record, RunEntry, SplitData, SplitScore

SCORE_COLUMNS = ("method", "task", "split", "seed", "accuracy")
OPTIONAL_COLUMNS = (*(name for name in MEASURES if name not in SCORE_COLUMNS), "is_id_test")

Column = tuple[str, str]
"""(task, split)"""


@dataclass(frozen=True)
class Score:
    method: str
    task: str
    split: str
    seed: int
    measures: Mapping[str, float]
    """Accuracy, and whichever other measures are known."""
    source: str
    """Where it was read, for error messages."""
    record: Record | None = None
    folder: Path | None = None
    is_id_test: bool = False
    measure: str = ACCURACY

    @property
    def value(self) -> float:
        """What tables and tests use."""
        return self.measures[self.measure]

    @property
    def accuracy(self) -> float:
        return self.measures[ACCURACY]

    def with_record(self, record: Record) -> "Score":
        return replace(self, record=record, measures=_measures(record.scores[self.split]))

    @property
    def stands_for_record(self) -> bool:
        """True for one score of each record."""
        return self.record is not None and self.split == next(iter(self.record.scores))

    @property
    def run(self) -> str:
        return f"{self.method} on {self.task}, seed {self.seed} ({self.source})"


Seeds = dict[int, Score]
"""One method on one split, by seed and in order."""
Cells = Mapping[Column, Mapping[str, Seeds]]
"""By split, and then by method."""


def by_column(scores: Iterable[Score]) -> dict[Column, dict[str, Seeds]]:
    cells: dict[Column, dict[str, Seeds]] = defaultdict(dict)
    for score in sorted(scores, key=lambda score: (score.method, score.seed)):
        cells[score.task, score.split].setdefault(score.method, {})[score.seed] = score
    return dict(cells)


@dataclass(frozen=True)
class Results:
    scores: list[Score]
    unfinished: list[RunEntry] = field(default_factory=list)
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

    @cached_property
    def data(self) -> dict[Column, SplitData]:
        """Of train and of each split, by preference from a record whose scores depend on it."""
        data = {(record.task, split): own for record in self.records for split, own in record.data.items()}
        return data | {(r.task, split): own for r in self.records for split, own in r.binding_data.items()}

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
        Score(
            record.method,
            record.task,
            split,
            record.seed,
            _measures(score),
            str(root),
            record,
            root,
            record.data[split].is_id_test,
        )
        for record in records.values()
        for split, score in record.scores.items()
    ]
    return Results(scores, [cell for cell in cells if not cell.record], len(folder.record_names() - set(records)))


def from_table(cells: pd.DataFrame, places: Sequence[str]) -> Results:
    """`cells` holds SCORE_COLUMNS and any OPTIONAL_COLUMNS as text. `places` says where each row is in its file."""
    scores = []
    for place, row in zip(places, cells.fillna("").to_dict("records"), strict=True):
        method, task, split, seed_text = (row[name] for name in SCORE_COLUMNS[:4])
        if not (method and task and split):
            raise ResultsError(f"{place}: the method, task or split is empty. Fill it in or remove the row.")
        if not (seed := _number(seed_text)).is_integer():
            raise ResultsError(f"{place}: the seed {seed_text!r} is not a whole number. Correct it.")
        measures = {name: _number(row[name].removesuffix("%")) for name in MEASURES if name in row}
        if not 0 <= measures[ACCURACY] <= 100:
            raise ResultsError(
                f"{place}: {method} on {task}/{split}, seed {seed_text}, has the accuracy {row[ACCURACY]!r}. "
                "Give a percentage from 0 to 100, or remove the row."
            )
        known = {name: value for name, value in measures.items() if 0 <= value <= 100}
        is_id_test = row.get("is_id_test", "").casefold() in ("true", "yes", "1")
        scores.append(Score(method, task, split, int(seed), known, place, is_id_test=is_id_test))
    fractions = {name for name in MEASURES if 0 < max(score.measures.get(name, 0) for score in scores) <= 1}
    if ACCURACY in fractions:
        raise ResultsError(
            f"{places[0]} onwards: no accuracy is above 1, so these look like fractions. Multiply them by 100."
        )
    # Beside accuracies in percent, another measure that never exceeds 1 can only be a fraction.
    return Results([replace(score, measures=_in_percent(score.measures, fractions)) for score in scores])


def _in_percent(measures: Mapping[str, float], fractions: Collection[str]) -> dict[str, float]:
    return {name: 100 * value if name in fractions else value for name, value in measures.items()}


def _measures(score: SplitScore) -> dict[str, float]:
    return {name: value for name in MEASURES if (value := getattr(score, name)) is not None}


def fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _number(text: str) -> float:
    """A comma is a decimal mark: no accuracy reaches the thousands. Anything unreadable is NaN."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan
