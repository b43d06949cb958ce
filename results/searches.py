"""`tuning.json`: every trial's score and each winner, in a form that people can read, edit and run from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from bench.results.errors import ResultsError
from bench.results.generated import TUNING_FILE
from bench.results.records import Protocol, Record, Stored, Trial


class Search(Stored):
    task: str
    method: str
    config: dict[str, Any]
    rule: str = ""
    budget: int | None = None
    trials: list[Trial] = []


class Searches(Stored):
    version: Literal[1] = 1
    protocol: Protocol | None = None
    searches: list[Search]


def searches_file(records: Iterable[Record]) -> bytes:
    by_search = {(record.task, record.selection.method): record for record in records}
    searches = [
        Search(
            task=task,
            config=record.config,
            **record.selection.model_dump(include={"method", "rule", "budget", "trials"}),
        )
        for (task, _), record in sorted(by_search.items())
    ]
    document = Searches(protocol=next(iter(by_search.values())).protocol, searches=searches)
    return (document.model_dump_json(indent=1) + "\n").encode()


def read_searches(path: Path) -> Searches:
    remedy = f"Name the {TUNING_FILE} of a run folder, or a file of the same form."
    try:
        return Searches.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise ResultsError(f"cannot read {path} ({error}). {remedy}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"{part}: " for part in problem["loc"])
        raise ResultsError(f"{path}: {place}{problem['msg']}. {remedy}") from error
