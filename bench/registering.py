"""Lets a plugin add a task or a metric. The libraries for tables load only when one does, so that workers need none."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from bench.results.metrics import BUILT_IN, MEASURES, METRICS, Counts, Metric

if TYPE_CHECKING:
    import pandas as pd

G = TypeVar("G", bound="Callable[[], Mapping[str, pd.DataFrame]]")
M = TypeVar("M", bound=Callable[[Counts], float])


def register_task(name: str, **keys: Any) -> Callable[[G], G]:
    """For a function that returns a DataFrame for each split. `keys` are those of a task file.

    `train` is required, `dev` and `test` are in distribution, and any other split is OOD.
    """
    from bench.tasks.generated import GENERATED, GeneratedTask
    from bench.tasks.reading import builtin_tasks

    def add(generate: G) -> G:
        _check_name("task", name, is_taken=name in builtin_tasks() or _is_anothers(GENERATED, name, generate))
        GENERATED[name] = GeneratedTask(name, keys, generate)
        return generate

    return add


def register_metric(name: str, *, needs_groups: bool = False) -> Callable[[M], M]:
    """For a function from `Counts` to a percentage, where higher is better."""

    def add(function: M) -> M:
        _check_name("metric", name, is_taken=name in (*BUILT_IN, *MEASURES) or _is_anothers(METRICS, name, function))
        METRICS[name] = Metric(function, name.replace("_", " "), needs_groups, registered_as=name)
        return function

    return add


def _is_anothers(registry: Mapping[str, Any], name: str, function: object) -> bool:
    """A notebook registers its function again whenever the cell is run."""
    return name in registry and bool(registry[name].of.__module__ != function.__module__)


def _check_name(kind: str, name: str, *, is_taken: bool) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_-]*", name)):
        raise ValueError(f"the name of a {kind} must be lower-case letters, digits, _ and -, and {name!r} is not")
    if is_taken:
        raise ValueError(f"a {kind} called {name!r} is already registered")
