"""Gathers scores from run folders and plain tables."""

import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from bench.results.folder import DAMAGED, DamagedFile, RunFolder
from bench.results.metrics import ACCURACY, MEASURES
from bench.results.records import Record, RunEntry, SplitData, SplitScore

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
    copies: Sequence[tuple[str, str, int]] = ()
    """The task, method and seed of outside predictions that only repeat another seed's, and so are left out."""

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

    @cached_property
    def failed(self) -> set[tuple[str, str]]:
        """The task and method of each seed that failed through the method's own fault."""
        return {cell.place[:2] for cell in self.unfinished if cell.own_fault}

    @property
    def methods(self) -> list[str]:
        return sorted({score.method for score in self.scores} | {cell.method for cell in self.unfinished})

    @property
    def tasks(self) -> list[str]:
        return sorted({score.task for score in self.scores} | {cell.task for cell in self.unfinished})

    def only(self, methods: Collection[str], tasks: Collection[str]) -> "Results":
        scores = [score for score in self.scores if score.method in methods and score.task in tasks]
        unfinished = [cell for cell in self.unfinished if cell.method in methods and cell.task in tasks]
        copies = [place for place in self.copies if place[1] in methods and place[0] in tasks]
        return replace(self, scores=scores, unfinished=unfinished, copies=copies)


def from_folder(root: Path, *, mending: bool = False) -> Results:
    """With `mending`, for a command that adds to the folder, a damaged record is a run without a result."""
    folder = RunFolder.existing(root)
    cells, damaged = list(folder.manifest().cells), []
    records: dict[str, Record] = {}
    for place, cell in enumerate(cells):
        try:
            records |= {cell.record: folder.record(cell.record)} if cell.record else {}
        except DamagedFile as error:
            cells[place] = cell.failed(DAMAGED, None, own_fault=False)
            damaged.append((cell, error))
    if damaged and not mending:
        raise DamagedFile(f"{damaged[0][1]} {_how_to_mend(root, damaged[0][0], records.values())}")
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


def _how_to_mend(root: Path, lost: RunEntry, others: Collection[Record]) -> str:
    row = [record for record in others if (record.task, record.method) == lost.place[:2]]
    by_run = "Repeat the `bench run` command to make it again."
    options = shlex.join(["--method", lost.method, "--seed", str(lost.seed)])
    by_score = f"Give its predictions to `bench score` again, or its model to `bench evaluate`, with {options}."
    if row:
        return by_score if row[0].external else by_run
    has_run = any((root / name).exists() for name in ("run.toml", "stages")) or not all(r.external for r in others)
    return f"{by_run} If it was an outside model's: {by_score}" if has_run else by_score


def _measures(score: SplitScore) -> dict[str, float]:
    return {name: value for name in MEASURES if (value := getattr(score, name)) is not None}


def fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
