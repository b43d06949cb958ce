"""Shows the keywords of `api.run` in the reference. Its source names one spec, which a decorator turns into those."""

import inspect
from typing import Any

import griffe

from bench import api
from bench.spec import values


class KeywordsOfRun(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        if func.path == "bench.api.run":
            func.parameters = griffe.Parameters(*map(_described, inspect.signature(api.run).parameters.values()))


def _described(keyword: inspect.Parameter) -> griffe.Parameter:
    annotation = inspect.formatannotation(keyword.annotation)
    for alias in ("Names", "Place", "Assignments"):  # Names first, as it is spelled out with Place
        annotation = annotation.replace(inspect.formatannotation(getattr(values, alias)), alias)
    annotation = annotation.replace("collections.abc.", "")
    kind = griffe.ParameterKind.keyword_only
    return griffe.Parameter(keyword.name, annotation=annotation, kind=kind, default=repr(keyword.default))
