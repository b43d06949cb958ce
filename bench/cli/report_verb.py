from argparse import Namespace
from pathlib import Path

from bench.cli.names import find_name
from bench.cli.output import deliver
from bench.cli.reporting import select
from bench.errors import UsageError
from bench.results import sources
from bench.results.data_formats import TABLES, render_csv, render_json
from bench.results.pooling import merge
from bench.results.report import Report
from bench.results.sections import SECTIONS, USUAL, document
from bench.results.sources import Results
from bench.tasks import read_table


def command(arguments: Namespace) -> int:
    sections, report = chosen_sections(arguments), read_report(arguments)
    if arguments.format not in ("json", "csv"):
        return deliver(arguments, arguments.sources, document(report, sections))
    text = render_json(report, sections) if arguments.format == "json" else render_csv(report, sections[0])
    return deliver(arguments, arguments.sources, document(report, ["plots"]), text)


def read_report(arguments: Namespace) -> Report:
    results = merge([_read(path) for path in arguments.sources])
    return select(results, arguments.baseline, arguments.methods, arguments.tasks)


def chosen_sections(arguments: Namespace) -> list[str]:
    named = [find_name("section", name, {name: name for name in SECTIONS}) for name in arguments.sections or []]
    added = ["pairs"] * arguments.all_pairs + ["published"] * arguments.published
    if arguments.format != "csv":
        return [*(named or USUAL), *added, *["plots"] * bool(arguments.plots)]
    chosen = list(dict.fromkeys([*named, *added])) or ["leaderboard"]
    if len(chosen) > 1 or chosen[0] not in TABLES:
        raise UsageError(f"a CSV file holds one table. Give --sections one of {', '.join(TABLES)}.")
    return chosen


def _read(path: Path) -> Results:
    if path.is_dir():
        return sources.from_folder(path)
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a run folder or a CSV file of scores.")
    table = read_table(path, {column: [column] for column in sources.SCORE_COLUMNS})
    return sources.from_table(table.cells, [table.place(line) for line in table.cells.index])
