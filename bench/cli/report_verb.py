from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from bench.errors import UsageError, unknown
from bench.results import sources
from bench.results.json_report import render_json
from bench.results.markdown import render_markdown
from bench.results.report import Report, build_report
from bench.results.sources import Results, fold_name
from bench.tasks import read_table

DEFAULT_BASELINE = "erm"


def command(arguments: Namespace) -> int:
    results = sources.merge([_read(path) for path in arguments.sources])
    report = select(results, arguments.baseline, arguments.methods, arguments.tasks)
    text = {"markdown": render_markdown, "json": render_json}[arguments.format](report)
    if arguments.output is None:
        print(text, end="")
        return 0
    if arguments.output.resolve() in [path.resolve() for path in arguments.sources]:
        raise UsageError(f"--output {arguments.output} is also an input. Write the report to another file.")
    try:
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {arguments.output} ({error.strerror}). Choose another --output.") from error
    return 0


def select(
    results: Results, baseline: str | None = None, methods: list[str] | None = None, tasks: list[str] | None = None
) -> Report:
    """The report on the named methods and tasks. The baseline's row is always shown."""
    aliases = {alias: record.method for record in results.records for alias in record.aliases}
    method_names = aliases | {fold_name(name): name for name in results.methods}
    task_names = {fold_name(name): name for name in results.tasks}
    baseline = _find("baseline", baseline, method_names) if baseline else method_names.get(DEFAULT_BASELINE)
    if methods in (None, ["all"]):
        methods = results.methods
    shown = {found for name in methods or [] for found in _methods(name, method_names)}
    shown |= {baseline} if baseline else set()
    results = results.only(shown, [_find("task", name, task_names) for name in tasks] if tasks else results.tasks)
    if not results.scores:
        raise UsageError("no finished run matches. Finish a `bench run`, or widen --methods and --tasks.")
    return build_report(results, baseline)


def _methods(name: str, names: Mapping[str, str]) -> list[str]:
    """One method, or those members of a group that have results."""
    if fold_name(name) not in names:
        from bench.catalog import groups  # loads torch, which a report needs for nothing else

        if members := groups().get(fold_name(name)):
            return [names[method.name] for method in members if method.name in names]
    return [_find("method", name, names)]


def _find(kind: str, name: str, names: Mapping[str, str]) -> str:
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
