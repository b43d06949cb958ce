from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from bench.cli.output import deliver
from bench.errors import UsageError, unknown
from bench.results import sources
from bench.results.data_formats import TABLES, render_csv, render_json
from bench.results.folder import write_atomically
from bench.results.render.markdown import render_markdown
from bench.results.report import Report
from bench.results.sections import SECTIONS, USUAL, document
from bench.results.sources import Results, fold_name
from bench.tasks import read_table

DEFAULT_BASELINE = "erm"
LEADERBOARD = "leaderboard.md"


def command(arguments: Namespace) -> int:
    sections, report = chosen_sections(arguments), read_report(arguments)
    if arguments.format not in ("json", "csv"):
        return deliver(arguments, arguments.sources, document(report, sections))
    text = render_json(report, sections) if arguments.format == "json" else render_csv(report, sections[0])
    return deliver(arguments, arguments.sources, document(report, ["plots"]), text)


def read_report(arguments: Namespace) -> Report:
    results = sources.merge([_read(path) for path in arguments.sources])
    return select(results, arguments.baseline, arguments.methods, arguments.tasks)


def save_leaderboard(root: Path) -> tuple[Report, str] | None:
    """Writes a run folder's own report, and returns it with its text, unless no run has finished."""
    results = sources.from_folder(root)
    if not results.scores:
        (root / LEADERBOARD).unlink(missing_ok=True)
        return None
    text = render_markdown(document(report := select(results)))
    write_atomically(root / LEADERBOARD, text.encode())
    return report, text


def chosen_sections(arguments: Namespace) -> list[str]:
    named = [find_name("section", name, {name: name for name in SECTIONS}) for name in arguments.sections or []]
    added = ["pairs"] * arguments.all_pairs + ["published"] * arguments.published
    if arguments.format != "csv":
        return [*(named or USUAL), *added, *["plots"] * bool(arguments.plots)]
    chosen = list(dict.fromkeys([*named, *added])) or ["leaderboard"]
    if len(chosen) > 1 or chosen[0] not in TABLES:
        raise UsageError(f"a CSV file holds one table. Give --sections one of {', '.join(TABLES)}.")
    return chosen


def select(
    results: Results, baseline: str | None = None, methods: list[str] | None = None, tasks: list[str] | None = None
) -> Report:
    """The report on the named methods and tasks. The baseline's row is always shown."""
    aliases = {alias: record.method for record in results.records for alias in record.aliases}
    method_names = aliases | {fold_name(name): name for name in results.methods}
    task_names = {fold_name(name): name for name in results.tasks}
    baseline = find_name("baseline", baseline, method_names) if baseline else method_names.get(DEFAULT_BASELINE)
    if methods in (None, ["all"]):
        methods = results.methods
    shown = {found for name in methods or [] for found in _methods(name, method_names)}
    shown |= {baseline} if baseline else set()
    results = results.only(shown, [find_name("task", name, task_names) for name in tasks] if tasks else results.tasks)
    if not results.scores:
        raise UsageError("no finished run matches. Finish a `bench run`, or widen --methods and --tasks.")
    return Report(results, baseline)


def _methods(name: str, names: Mapping[str, str]) -> list[str]:
    """One method, or those members of a group that have results."""
    if fold_name(name) not in names:
        from bench.catalog import groups  # loads torch, which a report needs for nothing else

        group, colon, settings = fold_name(name).partition(":")
        if members := groups().get(group):
            return [names[own] for method in members if (own := method.name + colon + settings) in names]
    return [find_name("method", name, names)]


def find_name(kind: str, name: str, names: Mapping[str, str]) -> str:
    if fold_name(name) not in names:
        raise unknown(kind, name, names.values())
    return names[fold_name(name)]


def _read(path: Path) -> Results:
    if path.is_dir():
        return sources.from_folder(path)
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a run folder or a CSV file of scores.")
    table = read_table(path, {column: [column] for column in sources.SCORE_COLUMNS})
    return sources.from_table(table.cells, [table.place(line) for line in table.cells.index])
