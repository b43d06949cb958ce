"""`bench status`: how far a run folder has got, and why its failed runs failed."""

from argparse import Namespace
from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from bench.lock import is_locked
from bench.results import sources
from bench.results.folder import RunFolder
from bench.results.ledger import NOT_FINISHED
from bench.results.records import Cell
from bench.store import Store

STATES = ("done", "failed", "not finished")
LOG_LINES = 12


def command(arguments: Namespace) -> int:
    store, cells = Store(arguments.folder), _cells(arguments.folder)
    counts = Counter((cell.task, cell.method, _state(cell)) for cell in cells)
    totals = Counter(map(_state, cells))
    rows = [
        [task, method, *(counts[task, method, state] for state in STATES)]
        for task, method in sorted({(cell.task, cell.method) for cell in cells})
    ]
    print(tabulate(rows, ["Task", "Method", *map(str.capitalize, STATES)], disable_numparse=True), end="\n\n")
    print(f"Of {len(cells)} runs: " + ", ".join(f"{totals[state]} {state}" for state in STATES) + ".")
    print(f"{len(store.stage_keys())} stages are stored, and {len(store.savepoint_keys())} more are partly trained.")
    if is_locked(store):
        print("A command is working on this folder now.")
    elif totals["done"] < len(cells):
        print("No command is working on this folder. Repeat the `bench run` command to go on.")
    _print_failures([cell for cell in cells if _state(cell) == "failed"], store)
    return 1 if totals["failed"] else 0


def states(root: Path) -> pd.DataFrame:
    return pd.DataFrame([{**cell.model_dump(), "state": _state(cell)} for cell in _cells(root)])


def _cells(root: Path) -> list[Cell]:
    sources.from_folder(root)  # a damaged record must not be counted as done
    return RunFolder(root).manifest().cells


def _state(cell: Cell) -> str:
    return "done" if cell.record else "not finished" if cell.problem == NOT_FINISHED else "failed"


def _print_failures(cells: list[Cell], store: Store) -> None:
    by_cause = defaultdict(list)
    for cell in cells:
        by_cause[cell.problem, cell.log].append(f"{cell.method} on {cell.task}, seed {cell.seed}")
    for (problem, log), runs in by_cause.items():
        print(f"\n{'; '.join(runs)}\n  {problem}")
        if log and (store.root / log).is_file():
            lines = (store.root / log).read_text(encoding="utf-8", errors="replace").splitlines()
            print(f"  The end of {store.root / log}:", *lines[-LOG_LINES:], sep="\n    ")
