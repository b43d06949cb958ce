"""Gathers scores from run folders and plain tables, and refuses those that must not be pooled."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from bench.results.errors import ResultsError
from bench.results.folder import MANIFEST, RunFolder
from bench.results.records import ID_SPLIT, Cell, Record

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
    if not (root / MANIFEST).exists():
        raise ResultsError(f"{root} is not a run folder: it has no {MANIFEST}. Name the --out folder of a `bench run`.")
    folder = RunFolder(root)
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


def merge(parts: Sequence[Results]) -> Results:
    """Names that differ only in case or spacing are one, spelled as in records or else as it first appears."""
    scores, repeated = _without_repeats([score for part in parts for score in part.scores])
    methods: dict[str, str] = {}
    tasks: dict[str, str] = {}
    splits = {ID_SPLIT: ID_SPLIT}
    for score in sorted(scores, key=lambda score: score.record is None):
        for spellings, name in ((methods, score.method), (tasks, score.task), (splits, score.split)):
            spellings.setdefault(fold_name(name), name)
    scores = [
        score
        if score.record
        else replace(
            score,
            method=methods[fold_name(score.method)],
            task=tasks[fold_name(score.task)],
            split=splits[fold_name(score.split)],
        )
        for score in scores
    ]
    finished = {(score.task, score.method, score.seed) for score in scores}
    unfinished = {cell.place: cell for part in parts for cell in part.unfinished if cell.place not in finished}
    cells = [unfinished[place] for place in sorted(unfinished)]
    return Results(scores, cells, sum(part.superseded for part in parts), repeated)


def _without_repeats(scores: list[Score]) -> tuple[list[Score], int]:
    """Folders often share a baseline. A run with the same key, weights and scores in several of them is one run."""
    copies: dict[object, list[tuple[float, Path]]] = defaultdict(list)
    places = {}
    for score in scores:
        if (record := score.record) and score.folder and score.stands_for_record:
            identity = record.key, *record.weights.values(), *(each.accuracy for each in record.scores.values())
            copies[identity].append((record.train_seconds, score.folder))
            places[record.key, score.folder] = identity
    kept = [
        s for s in scores if not (s.record and s.folder) or min(copies[places[s.record.key, s.folder]])[1] == s.folder
    ]
    return kept, sum(len(folders) > 1 for folders in copies.values())


def check_poolable(results: Results) -> None:
    stated: dict[str, tuple[object, Score]] = {}
    seen: dict[tuple[str, str, str, int], Score] = {}
    for score in results.scores:
        # A table says nothing of its protocol, so its seeds cannot join those of a record.
        kind = {f"where {score.method} on {score.task} comes from": "records" if score.record else "a table"}
        conditions = score.record.conditions if score.record and score.stands_for_record else {}
        for name, value in (kind | conditions).items():
            expected, first = stated.setdefault(name, (value, score))
            if value != expected:
                raise ResultsError(
                    f"{first.run} and {score.run} differ in {name}: {expected} against {value}. "
                    "They cannot share a table; report them separately."
                )
    for score in results.scores:
        first = seen.setdefault((score.method, score.task, score.split, score.seed), score)
        if first is not score:
            raise ResultsError(
                f"duplicate seed: {first.run} and {score.run} both score {score.split}. Remove one of them."
            )


def _number(text: str) -> float:
    """A comma is a decimal mark: no accuracy reaches the thousands. Anything unreadable is NaN."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan
