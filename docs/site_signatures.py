"""Shows the parameters of `bench.api` in the reference. A decorator makes them from the options in its source."""

import inspect
from typing import Any

import griffe

from bench import api
from bench.config import values


class Keywords(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        if func.path == f"bench.api.{func.name}" and func.name in api.__all__:
            signature = inspect.signature(getattr(api, func.name))
            func.parameters = griffe.Parameters(*map(_described, signature.parameters.values()))


def _described(keyword: inspect.Parameter) -> griffe.Parameter:
    annotation = inspect.formatannotation(keyword.annotation)
    for alias in ("Names", "Place", "Assignments"):  # Names first, as it is spelled out with Place
        annotation = annotation.replace(inspect.formatannotation(getattr(values, alias)), alias)
    default = None if keyword.default is keyword.empty else repr(keyword.default)
    kind = griffe.ParameterKind[keyword.kind.name.lower()]
    return griffe.Parameter(
        keyword.name, annotation=annotation.replace("collections.abc.", ""), kind=kind, default=default
    )
