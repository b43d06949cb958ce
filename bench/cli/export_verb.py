import tempfile
from argparse import Namespace
from pathlib import Path

from bench import plugins
from bench.cli.names import find_name, find_task
from bench.console import say
from bench.errors import UsageError
from bench.exporting.card import model_card
from bench.exporting.extracting import extract
from bench.results import sources
from bench.results.records import ID_SPLIT
from bench.results.sources import fold_name
from bench.store import Store


def command(arguments: Namespace) -> int:
    output: Path = arguments.output
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UsageError(f"--output {output} exists and is not an empty folder. Choose another, or delete it.")
    results = sources.from_folder(arguments.folder)
    task = find_task((record.task for record in results.trained), arguments.task)
    trained = [record for record in results.trained if record.task == task]
    names = {fold_name(name): record.method for record in trained for name in (*record.aliases, record.method)}
    results = results.only([find_name("method", arguments.method, names)], [task])
    seeds = [record for record in results.records if arguments.seed in (None, record.seed)]
    if not seeds:
        raise UsageError(f"there is no seed {arguments.seed}. Give one of {[own.seed for own in results.records]}.")
    record = max(seeds, key=lambda own: own.scores[ID_SPLIT].accuracy)
    chosen_by = "the best on ID dev" if arguments.seed is None else "as asked for"
    with plugins.loaded(arguments.plugin):
        exported = extract(Store(arguments.folder), record, arguments.model)
    output.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=output.resolve().parent) as scratch:
        (draft := Path(scratch, "model")).mkdir()
        exported.save(draft)
        (draft / "README.md").write_text(model_card(exported, record, results, chosen_by), encoding="utf-8")
        draft.replace(output.resolve())
    say(f"Wrote {output}: {record.method} on {task}, seed {record.seed}, {chosen_by}.")
    return 0
