"""The verbs of `bench` as functions that return DataFrames. These names are public.

A keyword is the flag of that name: `seeds=3` is `--seeds 3`, `local=True` is `--local`, a list is joined by commas, and
`set` and `search` take a dict. Bad input raises ValueError, and work that failed raises RuntimeError.
"""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from bench.cli.parser import build_parser
from bench.errors import UsageError
from bench.results.data_formats import table_rows

__all__ = [
    "analyze",
    "check_data",
    "clean",
    "export",
    "fetch_data",
    "listing",
    "predict",
    "report",
    "run",
    "score",
    "status",
]

Place = str | os.PathLike[str]


def run(**options: Any) -> pd.DataFrame:
    """Returns the leaderboard of the whole run folder, or with `dry_run` an empty table."""
    from bench.methods import REGISTRY

    # Its results would not be keyed by its source, and an edit would then find the old ones.
    if imported := [name for name, method in REGISTRY.items() if not method.__module__.startswith("bench.methods")]:
        raise UsageError(f"{imported[0]} was registered by this program. Do not import it; pass its file as `plugin`.")
    folder, problem = _verb("run").run(_parse("run", [], options), quiet=True)
    if problem:
        raise RuntimeError(problem)
    return pd.DataFrame() if options.get("dry_run") else report(folder)


def report(*sources: Place, section: str = "leaderboard", **options: Any) -> pd.DataFrame:
    """One section, with the columns of its CSV."""
    arguments = _parse("report", sources, options | {"format": "csv", "sections": section})
    built, (name,) = _verb("report").read_report(arguments), _verb("report").chosen_sections(arguments)
    return pd.DataFrame(table_rows(built, name))


def analyze(folder: Place, **options: Any) -> dict[str, pd.DataFrame]:
    """The tables `tuning`, `shift`, `weights`, `expert_predictions` and `experts`, each over all the mixtures."""
    entries, _ = _verb("analyze").analyze(_parse("analyze", [folder], options))
    for entry in entries:
        means = enumerate(entry["expert_predictions"], 1)
        entry["expert_predictions"] = [
            {"expert": expert, "mean": dict(zip(entry["classes"], own, strict=True))} for expert, own in means
        ]
    return {
        name: pd.json_normalize(
            [{"method": own["method"], "task": own["task"], **row} for own in entries for row in own[name]]
        )
        for name in ("tuning", "shift", "weights", "expert_predictions", "experts")
    }


def score(folder: Place, file: Place, **options: Any) -> pd.DataFrame:
    scores: pd.DataFrame = _verb("score").score(_parse("score", [folder, file], options))
    return scores


def export(folder: Place, **options: Any) -> Path:
    arguments = _parse("export", [folder], options)
    _verb("export").command(arguments)
    return Path(arguments.output)


def predict(model: Place, file: Place, **options: Any) -> pd.DataFrame:
    """Its `attrs` hold the `accuracy` and a mixture's `shift`, or None."""
    labelled: pd.DataFrame = _verb("predict").predict(_parse("predict", [model, file], options))
    return labelled


def check_data(**options: Any) -> pd.DataFrame:
    return _data("check", options)


def fetch_data(**options: Any) -> pd.DataFrame:
    return _data("fetch", options)


def listing(what: str, **options: Any) -> pd.DataFrame:
    """`what` is methods, tasks or profiles."""
    return pd.DataFrame([entry for entry, _ in _verb("list").entries(_parse("list", [what], options))])


def status(folder: Place) -> pd.DataFrame:
    """A row for each method, task and seed, with its `state` and any `problem`."""
    states: pd.DataFrame = _verb("status").states(_parse("status", [folder], {}).folder)
    return states


def clean(folder: Place, **options: Any) -> None:
    _verb("clean").command(_parse("clean", [folder], options))


def _data(action: str, options: Mapping[str, Any]) -> pd.DataFrame:
    def stop(error: Exception) -> NoReturn:
        raise error

    table: pd.DataFrame = _verb("data").describe(_parse("data", [action], options), stop)
    return table


def _verb(name: str) -> Any:
    """Imported on use, so that a report needs no torch."""
    return import_module(f"bench.cli.{name}_verb")


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _parse(verb: str, places: Sequence[Place], options: Mapping[str, Any]) -> Namespace:
    if verb != "export" and (writing := {"output", "check", "plots"} & set(options)):
        raise UsageError(f"`{writing.pop()}` is for the command line. Save the DataFrame that is returned.")
    return build_parser(_Parser).parse_args([verb, *_flags(options), *["--"] * bool(places), *map(str, places)])


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, Mapping):
            yield from (f"{flag}={key}={_joined('all' if own is None else own)}" for key, own in value.items())
        elif name == "plugin" and isinstance(value, list | tuple):
            yield from (f"{flag}={own}" for own in value)
        elif value is True:
            yield flag
        elif value is not None and value is not False:
            yield f"{flag}={_joined(value)}"


def _joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
