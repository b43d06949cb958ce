"""Chooses a report's rows, and keeps a run folder's own report current."""

from collections.abc import Mapping
from pathlib import Path

from bench.cli.names import find_name
from bench.cli.output import terminal_width
from bench.errors import UsageError
from bench.results import sources
from bench.results.completing import completed
from bench.results.files import write_atomically
from bench.results.metrics import ACCURACY, RANK_BY
from bench.results.render.markdown import render_markdown
from bench.results.render.terminal import render_terminal
from bench.results.report import Report
from bench.results.sections import document
from bench.results.sections.screen import first_screen
from bench.results.sources import Results, fold_name

DEFAULT_BASELINE = "erm"
LEADERBOARD = "leaderboard.md"


def save_leaderboard(root: Path) -> tuple[Report, str] | None:
    """Writes a run folder's own report, and returns it with its text, unless no run has finished."""
    results = sources.from_folder(root)
    if not results.scores:
        (root / LEADERBOARD).unlink(missing_ok=True)
        return None
    text = render_markdown(document(report := select(results)))
    write_atomically(root / LEADERBOARD, text.encode())
    return report, text


def summary_for_terminal(report: Report) -> str:
    return render_terminal(first_screen(report, terminal_width()), terminal_width())


def select(
    results: Results,
    baseline: str | None = None,
    methods: list[str] | None = None,
    tasks: list[str] | None = None,
    metric: str = ACCURACY,
    rank_by: str = RANK_BY[0],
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
    tasks = [find_name("task", name, task_names) for name in tasks] if tasks else results.tasks
    every_method = completed(results.only(set(results.methods), tasks))
    if not (results := every_method.only(shown, tasks)).scores:
        raise UsageError("no finished run matches. Finish a `bench run`, or widen --methods and --tasks.")
    return Report(results, baseline, metric, rank_by, [own for own in every_method.scores if own.method not in shown])


def _methods(name: str, names: Mapping[str, str]) -> list[str]:
    """One method, or those members of a group that have results."""
    if fold_name(name) not in names:
        from bench.options.catalog import groups  # loads torch, which a report needs for nothing else

        group, colon, settings = fold_name(name).partition(":")
        if members := groups().get(group):
            return [names[own] for method in members if (own := method.name + colon + settings) in names]
    return [find_name("method", name, names)]
