"""`bench score`: adds an outside model's predictions to a run folder."""

from argparse import Namespace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.cli.names import find_name, find_task
from bench.cli.reporting import save_leaderboard
from bench.errors import UsageError
from bench.lock import exclusive
from bench.results import examples, sources
from bench.results.data_formats import FORMULA_STARTS
from bench.results.external import add_external
from bench.results.records import Record
from bench.results.sources import fold_name
from bench.store import Store
from bench.tasks import read_table
from bench.tasks.labels import LabelSpace
from bench.tasks.loading import label_indices
from bench.tasks.tables import Table

PREDICTED = ["predicted", "prediction", "pred", "label"]


def command(arguments: Namespace) -> int:
    for row in score(arguments).itertuples():
        print(f"{row.method} on {row.task} {row.split}, seed {row.seed}: {row.accuracy:.2f}% of {row.n:,}")
    return 0


def score(arguments: Namespace) -> pd.DataFrame:
    root = arguments.folder
    sources.from_folder(root)  # so that no lock is left in a folder that is not a run's
    with exclusive(Store(root)):
        results = sources.from_folder(root)
        task = find_task(results, arguments.task)
        own = [record for record in results.trained if record.task == task]
        method = _name(results, arguments.method)
        like = max(own, key=lambda record: len(record.scores))
        ids = examples.require(examples.ExampleFiles.of(root, like.task, like.data, "dev").texts).attrs
        wanted = {"id": ["id", *ids["column_names"]["id"]], "predicted": PREDICTED}
        table = read_table(arguments.file, wanted, {"split": ["split"]})
        splits = {}
        for split, rows in _by_split(table, like, arguments.split).items():
            facts = examples.require(examples.ExampleFiles.of(root, like.task, like.data, split).facts)
            splits[split] = facts, _aligned(rows, facts, like, split)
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
    return {split: Table(table.path, table.cells[splits == split], table.sha256, table.unit) for split in chosen}


def _aligned(table: Table, facts: pd.DataFrame, like: Record, split: str) -> NDArray[np.int64]:
    """In the split's order. Rows that the run itself left out, by a cap or as unlabelled, may be there or not."""
    cells = table.cells.fillna("").map(_as_typed)
    table, wanted = Table(table.path, cells, table.sha256, table.unit), pd.Index(facts["id"])
    # A spreadsheet or a float column writes 7 as 7.0.
    ids = cells["id"].where(cells["id"].isin(wanted), cells["id"].str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True))
    if len(again := ids[ids.duplicated()]):
        raise UsageError(
            f"{table.place(again.index[0])}: the id {again.iloc[0]!r} is repeated. Give each example one prediction."
        )
    data, unknown, missing = like.data[split], ids[~ids.isin(wanted)], wanted[~wanted.isin(ids)]
    if len(unknown) > data.file_rows + data.unlabelled - data.rows:
        raise UsageError(
            f"{table.place(unknown.index[0])}: {split} has no example {unknown.iloc[0]!r} ({len(unknown):,} such). "
            f"Its ids look like {wanted[0]!r}: row numbers from 0, unless the task file names an `id` column."
        )
    if len(missing):
        raise UsageError(
            f"{table.path} lacks {len(missing):,} example(s) of {split}, such as {missing[0]!r}. Add them."
        )
    predicted = label_indices(table, "predicted", LabelSpace.stored(facts.attrs))
    if (predicted < 0).any():
        raise UsageError(
            f"{table.place(ids.index[int(predicted.argmin())])}: no label is predicted. Give every example one."
        )
    return np.asarray(predicted[pd.Index(ids).get_indexer(wanted)])


def _as_typed(cell: str) -> str:
    """Without the quote by which our own CSV files keep a spreadsheet from running a cell."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
