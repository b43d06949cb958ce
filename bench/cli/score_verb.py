"""`bench score`: adds an outside model's predictions to a run folder."""

from argparse import Namespace
from dataclasses import replace

import pandas as pd

from bench.cli.names import find_name, find_task
from bench.cli.reporting import save_leaderboard
from bench.errors import UsageError
from bench.lock import exclusive
from bench.recording.outside import aligned, read_predictions
from bench.results import sources
from bench.results.external import add_external
from bench.results.folder import RunFolder
from bench.results.records import Record
from bench.results.sources import fold_name
from bench.store import Store
from bench.tasks.tables import Table


def command(arguments: Namespace) -> int:
    for row in score(arguments).itertuples():
        print(f"{row.method} on {row.task} {row.split}, seed {row.seed}: {row.accuracy:.2f}% of {row.n:,}")
    return 0


def score(arguments: Namespace) -> pd.DataFrame:
    root = RunFolder.existing(arguments.folder).root
    with exclusive(Store(root)):
        results = sources.from_folder(root)
        task = find_task(results, arguments.task)
        own = [record for record in results.trained if record.task == task]
        method = _name(results, arguments.method)
        like = max(own, key=lambda record: len(record.scores))
        tables = _by_split(read_predictions(arguments.file, root, like), like, arguments.split)
        splits = {split: aligned(table, root, like, split) for split, table in tables.items()}
        record = add_external(root, like, method, arguments.seed, splits, arguments.file.name)
        save_leaderboard(root)
    place = {"method": method, "task": record.task, "seed": record.seed}
    return pd.DataFrame(
        [
            {**place, "split": split, "accuracy": record.scores[split].accuracy, "n": record.scores[split].n}
            for split in splits
        ]
    )


def _name(results: sources.Results, typed: str) -> str:
    taken = {fold_name(name) for record in results.trained for name in (record.method, *record.aliases)}
    if (
        not typed.strip()
        or "," in typed
        or fold_name(typed) in taken | {fold_name(c.method) for c in results.unfinished}
    ):
        raise UsageError(
            f"--method {typed!r} is empty, has a comma, or names a method that is trained here. Choose another."
        )
    return next((name for name in results.methods if fold_name(name) == fold_name(typed)), typed.strip())


def _by_split(table: Table, like: Record, only: str | None) -> dict[str, Table]:
    names = {fold_name(name): name for name in like.scores}
    if "split" not in table.cells:
        if only is None:
            raise UsageError(f"{table.path} has no column 'split'. Give --split one of {', '.join(like.scores)}.")
        return {find_name("split", only, names): table}
    typed = table.cells["split"].fillna("")
    splits = typed.map({name: find_name("split", name, names) for name in typed.unique()})
    chosen = [find_name("split", only, names)] if only else splits.unique()
    return {split: replace(table, cells=table.cells[splits == split]) for split in chosen}
