"""The verbs of `bench` as functions. The names in `__all__` are public; the modules of this package are not.

A keyword is the flag of that name: `seeds=3` is `--seeds 3`, `local=True` is `--local`, a list stands for `A,B`, and
`set` and `search` take a dict. Bad input raises ValueError, and work that failed raises RuntimeError.

Each function imports its module when it is called, so that a report needs no torch.
"""

from pathlib import Path
from typing import NoReturn

import pandas as pd

from bench.api.extras import plugins_for
from bench.api.signatures import public, takes_spec
from bench.console import show
from bench.spec import values
from bench.spec.run import RunSpec
from bench.spec.values import Assignments, Names, Place

__all__ = [
    "analyze",
    "check",
    "check_data",
    "clean",
    "diagnose",
    "doctor",
    "evaluate",
    "export",
    "fetch_data",
    "listing",
    "new_method",
    "predict",
    "report",
    "run",
    "score",
    "status",
]


@public
@takes_spec(RunSpec)
def run(spec: RunSpec) -> pd.DataFrame:
    """Returns the leaderboard of the whole run folder. With `dry_run` it prints the forecast and returns no rows."""
    from bench.api.running import carry_out
    from bench.results.data_formats import table_rows

    outcome = carry_out(spec)
    if outcome.forecast:
        show(outcome.forecast)
    if outcome.problem:
        raise RuntimeError(outcome.problem)
    return pd.DataFrame(table_rows(outcome.leaderboard.report, "leaderboard") if outcome.leaderboard else [])


@public
def report(
    *sources: Place,
    section: str | None = None,
    sections: Names | None = None,
    baseline: str | None = None,
    methods: Names | None = None,
    tasks: Names | None = None,
    metric: str | None = None,
    rank_by: str | None = None,
    all_pairs: bool = False,
    published: bool = False,
    plugin: Names | None = None,
) -> pd.DataFrame:
    """One section, by default the leaderboard, with the columns of its CSV. `sections` is the name of the flag."""
    from bench.api.reporting import one_table, read_report, section_names
    from bench.results.data_formats import table_rows

    named = [name for given in (section, sections) if given for name in values.as_names("--sections", given)]
    table = one_table(section_names(named or None, all_pairs=all_pairs, published=published))
    with plugins_for(plugin, metric=metric):
        return pd.DataFrame(table_rows(read_report(sources, baseline, methods, tasks, metric, rank_by), table))


@public
def analyze(
    folder: Place,
    *,
    methods: Names | None = None,
    tasks: Names | None = None,
    seed: int | None = None,
    as_released: bool = False,
) -> dict[str, pd.DataFrame]:
    """The tables `tuning`, `shift`, `weights`, `expert_predictions` and `experts`, each over all the mixtures."""
    from bench.api.analyses import analyse_mixtures, as_tables

    return as_tables(analyse_mixtures(folder, methods, tasks, seed, as_released=bool(as_released))[0])


@public
def diagnose(
    *,
    tasks: Names,
    data: Place | None = None,
    output: Place | None = None,
    shortcut: Names | None = None,
    plugin: Names | None = None,
) -> dict[str, pd.DataFrame]:
    """The tables `findings`, `predictors` and `duplicates`. With `output`, it also writes a task with a mined split."""
    from bench.api.diagnosing import diagnose_task
    from bench.diagnosis.pages import as_tables

    with plugins_for(plugin, tasks=tasks):
        return as_tables(diagnose_task(tasks, data, output, shortcut)[0])


@public
def score(
    folder: Place,
    file: Place,
    *,
    method: str,
    task: str | None = None,
    split: str | None = None,
    seed: int | None = 0,
    tasks: Names | None = None,
    data: Place | None = None,
    plugin: Names | None = None,
    replace: bool = False,
    trust_labels: bool = False,
) -> pd.DataFrame:
    """Stores an outside model's predictions, and returns its accuracy on each split of the file."""
    from bench.api.scoring import Submission, load_named_task, submit

    place = str(method), _whole("--seed", seed) or 0, _word(task), _word(split)
    submission = Submission(_path(file), *place, bool(replace), bool(trust_labels))
    with plugins_for(plugin, tasks=tasks or None):
        names = values.optional_names("--tasks", tasks or None)
        loaded = load_named_task(names, _word(task), values.data_folder(data)) if names else None
    return submit(_path(folder), submission, loaded)


@public
def evaluate(
    *models: Place,
    tasks: Names,
    data: Place | None = None,
    out: Place | None = None,
    method: str | None = None,
    seed: int | None = 0,
    labels: Names | None = None,
    set: Assignments | None = None,
    plugin: Names | None = None,
    case: str | None = None,
    replace: bool = False,
    trust_labels: bool = False,
) -> pd.DataFrame:
    """Scores fine-tuned classifiers. A row for each model and split, with an interval over the examples."""
    from bench.api.evaluating import DEFAULT_FOLDER, Request, evaluate_models

    names = [values.as_word("a model", own) for each in models for own in (each if isinstance(each, list) else [each])]
    where = values.as_names("--tasks", tasks), values.data_folder(data), _path(out or DEFAULT_FOLDER)
    rows = _word(method), _whole("--seed", seed) or 0
    classes, switches = values.optional_names("--labels", labels), (bool(replace), bool(trust_labels))
    with plugins_for(plugin, tasks=tasks):
        return evaluate_models(Request(names, *where, *rows, classes, set or (), _word(case), *switches))


@public
def export(
    folder: Place,
    *,
    method: str,
    output: Place,
    task: str | None = None,
    seed: int | None = None,
    model: Place | None = None,
    plugin: Names | None = None,
    format: str | None = None,
) -> Path:
    """Writes one trained model as a folder of its own, and returns that folder."""
    from bench.api.models import FORMATS, export_model

    plugins = values.as_paths("--plugin", plugin or ())
    form = values.one_of("format", FORMATS)("--format", format or FORMATS[0])
    export_model(
        _path(folder), _path(output), str(method), _word(task), _whole("--seed", seed), _word(model), plugins, form
    )
    return _path(output)


@public
def predict(
    model: Place, file: Place, *, rule: str | None = None, text: Names | None = None, plugin: Names | None = None
) -> pd.DataFrame:
    """A row for each of the file's. The table's `attrs` hold `accuracy`, `truncated` and a mixture's `shift`."""
    from bench.api.models import predict_file

    columns, plugins = values.optional_names("--text", text), values.as_paths("--plugin", plugin or ())
    return predict_file(_path(model), _path(file), columns, _word(rule), plugins)


@public
def check_data(
    *,
    tasks: Names | None = None,
    data: Place | None = None,
    model: Place | None = None,
    max_length: int | None = None,
    plugin: Names | None = None,
    case: str | None = None,
) -> pd.DataFrame:
    """A row for each split, with its file, labels, lengths and duplicates."""
    from bench.api.data import describe_tasks, token_counter

    with plugins_for(plugin, tasks=tasks or None):
        return describe_tasks(tasks, data, _stop, token_counter(_word(model), _word(case)), max_length)


@public
def fetch_data(
    *,
    tasks: Names | None = None,
    data: Place | None = None,
    model: Place | None = None,
    max_length: int | None = None,
    plugin: Names | None = None,
) -> pd.DataFrame:
    """Downloads what is missing, and returns a row for each split. `model` and `max_length` have no effect here."""
    from bench.api.data import describe_tasks

    with plugins_for(plugin, tasks=tasks or None):
        return describe_tasks(tasks, data, _stop, None, max_length)


@public
def listing(what: str, *, plugin: Names | None = None) -> pd.DataFrame:
    """`what` is methods, tasks or profiles."""
    from bench.api.lists import entries

    return pd.DataFrame([entry for entry, _ in entries(what, plugin)])


@public
def new_method(name: str, *, output: Place | None = None) -> Path:
    """Writes a working plugin and its test into the folder `output`, and returns the plugin's file."""
    from bench.api.authoring import write_plugin

    return write_plugin(values.as_word("a name", name), _path(output or "."))


@public
def check(*, plugin: Names | None = None) -> pd.DataFrame:
    """A row for each check of each thing that the plugin registers: `name`, `check`, `passed` and `advice`."""
    from bench.api.authoring import check_plugins

    return check_plugins(values.as_paths("--plugin", plugin or ()))


@public
def doctor() -> pd.DataFrame:
    """A row for each `item` of this machine, with what was `found` and whether that is `ok`."""
    from bench.api.doctoring import examine_machine

    return examine_machine()


@public
def status(folder: Place) -> pd.DataFrame:
    """A row for each method, task and seed, with its `state` and any `problem`."""
    from bench.api.folders import read_status, state_of

    return pd.DataFrame([{**run.model_dump(), "state": state_of(run)} for run in read_status(_path(folder)).runs])


@public
def clean(folder: Place, *, dry_run: bool = False) -> None:
    """Frees a run folder's weights, and prints what that forfeits."""
    from bench.api.folders import free_weights

    show("\n".join(free_weights(_path(folder), dry_run=bool(dry_run))))


def _path(place: Place) -> Path:
    return values.as_path("a path", place)


def _word(value: object) -> str | None:
    return None if value is None or value is False else str(value)


def _whole(flag: str, value: object) -> int | None:
    return None if value is None else values.whole_number(0)(flag, value)


def _stop(error: Exception) -> NoReturn:
    raise error
