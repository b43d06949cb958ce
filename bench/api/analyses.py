"""Chooses the mixtures of a run folder, and analyses each."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from bench.analysis.measures import Analysis, Entry
from bench.api.names import find_name
from bench.errors import UsageError
from bench.results import sources
from bench.results.records import Record
from bench.results.sources import Results, fold_name
from bench.spec import values
from bench.spec.values import Names, Place
from bench.store import Store

TABLES = ("tuning", "shift", "weights", "expert_predictions", "experts")


def analyse_mixtures(
    folder: Place, methods: Names | None, tasks: Names | None, seed: int | None, *, as_released: bool
) -> tuple[list[Entry], Results]:
    """An entry for each mixture and task, and the results that the entries rest on."""
    root, seed = values.as_path("the folder", folder), None if seed is None else values.whole_number(0)("--seed", seed)
    results = sources.from_folder(root)
    mixtures = _mixtures(results, values.optional_names("--methods", methods), values.optional_names("--tasks", tasks))
    entries = [Analysis(Store(root), records, _shown(records, seed), as_released).entry() for records in mixtures]
    used = [record for records in mixtures for record in records]
    return entries, results.only({record.method for record in used}, {record.task for record in used})


def as_tables(entries: Sequence[Entry]) -> dict[str, pd.DataFrame]:
    def rows(entry: Entry, name: str) -> list[Entry]:
        if name != "expert_predictions":
            return list(entry[name])
        means = enumerate(entry[name], 1)
        return [{"expert": expert, "mean": dict(zip(entry["classes"], own, strict=True))} for expert, own in means]

    return {
        name: pd.json_normalize(
            [{"method": own["method"], "task": own["task"], **row} for own in entries for row in rows(own, name)]
        )
        for name in TABLES
    }


def _mixtures(results: Results, methods: Sequence[str] | None, tasks: Sequence[str] | None) -> list[list[Record]]:
    """The seeds of each mixture on each task. A post-hoc rule stands for its parent, whose model it reads."""
    records = [record for record in results.records if "mean_router_weights" in record.diagnostics]
    if not records:
        raise UsageError("this folder holds no finished mixture. Run one first, as with `bench run --methods mos`.")
    if methods not in (None, ("all",)):
        names = {
            fold_name(name): own.selection.method for own in records for name in (own.method, own.selection.method)
        }
        wanted = {find_name("mixture", name, names) for name in methods or []}
        records = [record for record in records if record.selection.method in wanted]
    if tasks:
        wanted = {find_name("task", name, {fold_name(own.task): own.task for own in records}) for name in tasks}
        records = [record for record in records if record.task in wanted]
    if methods is None:
        records = [record for record in records if "L_C" in record.diagnostics] or records
    by_seed: dict[tuple[str, str], dict[int, Record]] = defaultdict(dict)
    for record in records:
        by_seed[record.selection.method, record.task].setdefault(record.seed, record)
    return [[own[seed] for seed in sorted(own)] for _, own in sorted(by_seed.items())]


def _shown(records: list[Record], seed: int | None) -> Record:
    for record in records:
        if seed in (None, record.seed):
            return record
    seeds = ", ".join(str(record.seed) for record in records)
    raise UsageError(f"{records[0].method} on {records[0].task} has no seed {seed}. Give --seed one of {seeds}.")
