"""Reads a report's sources, chooses its rows and sections, and keeps a run folder's own report current."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.api.names import find_name, known_name
from bench.console import warn
from bench.errors import UsageError
from bench.results import sources
from bench.results.completing import completed, with_metric
from bench.results.data_formats import TABLES, as_typed
from bench.results.generated import LEADERBOARD, write_generated
from bench.results.metrics import METRICS, RANK_BY
from bench.results.pooling import merge
from bench.results.render.markdown import render_markdown
from bench.results.report import Report
from bench.results.score_tables import OPTIONAL_COLUMNS, SCORE_COLUMNS, from_table
from bench.results.sections import SECTIONS, document
from bench.results.sources import Results, fold_name
from bench.spec import values
from bench.spec.values import Names, Place
from bench.tasks import read_table

DEFAULT_BASELINES = ("erm", "untouched")


@dataclass(frozen=True)
class Leaderboard:
    report: Report
    markdown: str
    file: Path | None


def save_leaderboard(root: Path) -> Leaderboard | None:
    """Writes a run folder's own report, unless no run has finished."""
    results = merge([sources.from_folder(root, mending=True)])
    if not results.scores:
        write_generated(root, LEADERBOARD, None, warn)
        return None
    markdown = render_markdown(document(report := select(results)))
    return Leaderboard(report, markdown, write_generated(root, LEADERBOARD, markdown.encode(), warn))


def read_report(
    places: Sequence[Place],
    baseline: str | None,
    methods: Names | None,
    tasks: Names | None,
    metric: str | None,
    rank_by: str | None,
) -> Report:
    """`places` are run folders and tables of scores. None stands for an option's default."""
    if not places:
        raise UsageError("name a run folder or a table of scores to report on.")
    metric = values.one_of("metric", METRICS)("--metric", metric) if metric else None
    rank_by = values.one_of("ranking", RANK_BY)("--rank-by", rank_by or RANK_BY[0])
    shown = values.optional_names("--methods", methods), values.optional_names("--tasks", tasks)
    results = merge([_read(values.as_path("a source", place)) for place in places])
    return select(results, str(baseline) if baseline else None, *shown, metric, rank_by)


def section_names(typed: Names | None, *, all_pairs: bool, published: bool) -> list[str]:
    known = {name: name for name in SECTIONS}
    named = [find_name("section", name, known) for name in values.optional_names("--sections", typed) or ()]
    return list(dict.fromkeys([*named, *["pairs"] * bool(all_pairs), *["published"] * bool(published)]))


def one_table(sections: Sequence[str]) -> str:
    if len(sections) > 1 or not set(sections) <= set(TABLES):
        raise UsageError(f"a CSV file holds one table. Give --sections one of {', '.join(TABLES)}.")
    return sections[0] if sections else "leaderboard"


def select(
    results: Results,
    baseline: str | None = None,
    methods: Sequence[str] | None = None,
    tasks: Sequence[str] | None = None,
    metric: str | None = None,
    rank_by: str = RANK_BY[0],
) -> Report:
    """The report on the named methods and tasks. The baseline's row is always shown."""
    aliases = {alias: record.method for record in results.records for alias in record.aliases}
    method_names = aliases | {fold_name(name): name for name in results.methods}
    task_names = {fold_name(name): name for name in results.tasks}
    usual = next((method_names[name] for name in DEFAULT_BASELINES if name in method_names), None)
    baseline = find_name("baseline", baseline, method_names) if baseline else usual
    if methods in (None, ("all",)):
        methods = results.methods
    shown = {found for name in methods or [] for found in _methods(name, method_names)}
    shown |= {baseline} if baseline else set()
    tasks = [find_name("task", name, task_names) for name in tasks] if tasks else results.tasks
    every_method = completed(results.only(set(results.methods), tasks))
    if metric and METRICS[metric].registered_as:
        every_method = with_metric(every_method, METRICS[metric])
    if not (results := every_method.only(shown, tasks)).scores:
        raise UsageError("no finished run matches. Finish a `bench run`, or widen --methods and --tasks.")
    return Report(results, baseline, metric, rank_by, every_method.only(set(every_method.methods) - shown, tasks))


def _methods(name: str, names: Mapping[str, str]) -> list[str]:
    """One method, or those members of a group that have results."""
    if known_name(name, names) is None:
        from bench.options.catalog import groups  # loads torch, which a report needs for nothing else

        group, colon, settings = fold_name(name).partition(":")
        if members := groups().get(group):
            return [own for method in members if (own := known_name(method.name + colon + settings, names))]
    return [find_name("method", name, names)]


def _read(path: Path) -> Results:
    if path.is_dir():
        return sources.from_folder(path)
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a run folder or a CSV file of scores.")
    required, optional = ({name: [name] for name in own} for own in (SCORE_COLUMNS, OPTIONAL_COLUMNS))
    table = read_table(path, required, optional)
    names = {name: table.cells[name].fillna("").map(as_typed) for name in ("method", "task", "split")}
    return from_table(table.cells.assign(**names), [table.place(line) for line in table.cells.index])
