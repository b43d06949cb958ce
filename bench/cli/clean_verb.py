"""`bench clean`: frees a run folder's weights, and keeps all that a report needs."""

from argparse import Namespace

from bench.console import in_bytes
from bench.lock import exclusive
from bench.results import sources
from bench.results.folder import RunFolder
from bench.store import Store


def command(arguments: Namespace) -> int:
    store = Store(RunFolder.existing(arguments.folder).root)
    with exclusive(store):
        results, begun = sources.from_folder(store.root), store.savepoint_keys()
        bulk = {key: paths for key in {*store.stage_keys(), *begun} if (paths := store.bulk(key))}
        size = in_bytes(sum(path.stat().st_size for paths in bulk.values() for path in paths))
        if not arguments.dry_run:
            for key in bulk:
                store.free(key)
    if not bulk:
        print("Nothing to free.")
        return 0
    print(f"{'Would free' if arguments.dry_run else 'Freed'} {size}: the weights and features of {len(bulk)} stage(s).")
    print("Records, predictions and search results are kept, so reports are unchanged and finished runs stay finished.")
    models = sum(not bulk.keys().isdisjoint(record.weights) for record in results.records)
    print(f"This forfeits the models of {models} finished run(s): a new test set, or a new method that builds on their")
    print("weights, will retrain them.")
    if results.unfinished or begun:
        print(f"{len(results.unfinished)} unfinished run(s) will retrain what they need, from the first epoch.")
    return 0
