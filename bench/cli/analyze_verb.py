import json
from argparse import Namespace
from collections import defaultdict

from bench.analysis import pages
from bench.analysis.measures import Analysis, Entry
from bench.cli.names import find_name
from bench.cli.output import deliver
from bench.errors import UsageError
from bench.results import sources
from bench.results.provenance import provenance
from bench.results.records import Record
from bench.results.render.document import Document, Facts
from bench.results.sources import Results, fold_name
from bench.store import Store


def analyze(arguments: Namespace) -> tuple[list[Entry], Results]:
    """An entry for each mixture and task, and the results that they rest on."""
    results = sources.from_folder(arguments.folder)
    mixtures = _mixtures(results, arguments.methods, arguments.tasks)
    entries = [
        Analysis(Store(arguments.folder), records, _shown(records, arguments.seed), arguments.as_released).entry()
        for records in mixtures
    ]
    return entries, results.only(
        {record.method for own in mixtures for record in own}, {own[0].task for own in mixtures}
    )


def command(arguments: Namespace) -> int:
    entries, used = analyze(arguments)
    blocks = [block for entry in entries for block in pages.blocks(entry, as_released=arguments.as_released)]
    document = Document("Analyses of the mixtures", [Facts(provenance(used)), *blocks])
    content = {"version": 1, "as_released": arguments.as_released, "analyses": entries}
    text = json.dumps(content, indent=1, allow_nan=False) + "\n" if arguments.format == "json" else None
    return deliver(arguments, [arguments.folder], document, text)


def _mixtures(results: Results, methods: list[str] | None, tasks: list[str] | None) -> list[list[Record]]:
    """The seeds of each mixture on each task. A post-hoc rule stands for its parent, whose model it reads."""
    records = [record for record in results.records if "mean_router_weights" in record.diagnostics]
    if not records:
        raise UsageError("this folder holds no finished mixture. Run one first, as with `bench run --methods mos`.")
    if methods not in (None, ["all"]):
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
