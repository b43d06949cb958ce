from argparse import Namespace
from pathlib import Path

from bench.cli.names import find_name
from bench.cli.output import deliver, is_for_terminal
from bench.cli.reporting import select, summary_for_terminal
from bench.errors import UsageError
from bench.results import sources
from bench.results.data_formats import TABLES, render_csv, render_json
from bench.results.pooling import merge
from bench.results.render.latex import render_fragment
from bench.results.report import Report
from bench.results.sections import SECTIONS, USUAL, document
from bench.results.sections.paper_table import paper_table
from bench.results.sources import Results
from bench.tasks import read_table


def command(arguments: Namespace) -> int:
    sections, report = chosen_sections(arguments), read_report(arguments)
    if arguments.fragment:
        text = render_fragment(paper_table(report))
    elif arguments.format in ("json", "csv"):
        text = render_json(report, sections) if arguments.format == "json" else render_csv(report, sections[0])
    elif is_for_terminal(arguments) and not (arguments.sections or arguments.all_pairs or arguments.published):
        text = summary_for_terminal(report)
    else:
        return deliver(arguments, arguments.sources, document(report, sections))
    return deliver(arguments, arguments.sources, document(report, ["plots"] * bool(arguments.plots)), text)


def read_report(arguments: Namespace) -> Report:
    results = merge([_read(path) for path in arguments.sources])
    return select(results, arguments.baseline, arguments.methods, arguments.tasks, arguments.metric, arguments.rank_by)


def chosen_sections(arguments: Namespace) -> list[str]:
    named = [find_name("section", name, {name: name for name in SECTIONS}) for name in arguments.sections or []]
    added = ["pairs"] * arguments.all_pairs + ["published"] * arguments.published
    if arguments.fragment and (arguments.format != "latex" or named or added):
        raise UsageError("--fragment gives one LaTeX table. Use it with --format latex, and choose no sections.")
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
    required, optional = ({name: [name] for name in own} for own in (sources.SCORE_COLUMNS, sources.OPTIONAL_COLUMNS))
    table = read_table(path, required, optional)
    return sources.from_table(table.cells, [table.place(line) for line in table.cells.index])
