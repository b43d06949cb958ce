"""Loads plugins for a command that may use their tasks or metrics. They import torch, so only where it does."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench.results.metrics import METRICS
from bench.spec import values
from bench.spec.values import Names
from bench.tasks import builtin_tasks


@contextmanager
def plugins_for(plugin: Names | None, *, tasks: Names | None = None, metric: str | None = None) -> Iterator[None]:
    """With no file named, the installed plugins load if a name is none of ours."""
    names = {values.split_task_word(word)[0].casefold() for word in values.optional_names("--tasks", tasks) or ()}
    others = [name for name in names - builtin_tasks().keys() if not name.endswith(".toml")]
    if not (plugin or others or (metric and str(metric).casefold() not in METRICS)):
        yield
        return
    from bench import plugins

    with plugins.loaded(values.as_paths("--plugin", plugin or ())):
        yield
