"""How far a run folder has got, and freeing its weights."""

from dataclasses import dataclass
from pathlib import Path

from bench.console import in_bytes
from bench.lock import exclusive, is_locked
from bench.results import sources
from bench.results.folder import RunFolder
from bench.results.ledger import NOT_FINISHED
from bench.results.records import RunEntry
from bench.store import Store

STATES = ("done", "failed", "not finished")


@dataclass(frozen=True)
class Status:
    runs: list[RunEntry]
    stored_stages: int
    begun_stages: int
    is_in_use: bool


def state_of(run: RunEntry) -> str:
    return "done" if run.record else "not finished" if run.problem == NOT_FINISHED else "failed"


def read_status(root: Path) -> Status:
    sources.from_folder(root)  # a damaged record must not be counted as done
    store = Store(root)
    runs = RunFolder(root).manifest().cells
    return Status(runs, len(store.stage_keys()), len(store.savepoint_keys()), is_locked(store))


def free_weights(root: Path, *, dry_run: bool) -> list[str]:
    """Keeps all that a report needs. Returns sentences that say what was freed, and what that forfeits."""
    store = Store(RunFolder.existing(root).root)
    with exclusive(store):
        results, begun = sources.from_folder(store.root), store.savepoint_keys()
        bulk = {key: paths for key in {*store.stage_keys(), *begun} if (paths := store.bulk(key))}
        size = in_bytes(sum(path.stat().st_size for paths in bulk.values() for path in paths))
        if not dry_run:
            for key in bulk:
                store.free(key)
    if not bulk:
        return ["Nothing to free."]
    models = sum(not bulk.keys().isdisjoint(record.weights) for record in results.records)
    said = [
        f"{'Would free' if dry_run else 'Freed'} {size}: the weights and features of {len(bulk)} stage(s).",
        "Records, predictions and search results are kept, so reports are unchanged and finished runs stay finished.",
        f"This forfeits the models of {models} finished run(s).",
        "A new test set, or a new method that builds on their weights, will retrain them.",
    ]
    if results.unfinished or begun:
        said.append(f"{len(results.unfinished)} unfinished run(s) will retrain what they need, from the first epoch.")
    return said
