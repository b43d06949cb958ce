"""Column names match whatever their case, spacing and hyphens."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bench.core.errors import TaskError

Wanted = Mapping[str, Sequence[str]]
"""Each column to read, with the names that it may have in a file, best first."""
FILE_ID = "the file's ids"
"""The name under which a column of ids is read that the task file does not declare. A fault in it stops nothing."""


def fold_column(name: object) -> str:
    """A hyphen after a colon stays, as `logit:-1` and `logit:1` are two columns."""
    return re.sub(r"(?<!:)-", "", re.sub(r"[\s_]+", "", str(name))).casefold()


def column_places(columns: Iterable[object]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for position, column in enumerate(columns):
        places[fold_column(column)].append(position)
    return places


def find_column(path: Path, places: Mapping[str, list[int]], spellings: Sequence[str]) -> int | None:
    for spelling in spellings:
        matches = places.get(fold_column(spelling), [])
        if len(matches) > 1:
            raise TaskError(f"{path}: {len(matches)} columns are called {spelling!r}. Rename all but one.")
        if matches:
            return matches[0]
    return None


def absent_columns(header: Iterable[object], required: Wanted) -> list[str]:
    present = set(map(fold_column, header))
    return [name for name, spellings in required.items() if present.isdisjoint(map(fold_column, spellings))]


class MissingColumn(TaskError):
    pass


def missing_column(place: object, name: str, found: Iterable[object]) -> TaskError:
    listed = ", ".join(repr(str(column)[:40]) for column in found)
    return MissingColumn(f"{place}: no column {name!r}; found {listed}. Add or rename the column.")
