"""Gives the public functions their signatures, and turns a wrong keyword into the ValueError that callers expect."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from bench.errors import UsageError, unknown
from bench.spec.config_file import with_config
from bench.spec.run import RunSpec

P = ParamSpec("P")
R = TypeVar("R")

FOR_THE_COMMAND_LINE = {"output", "check", "plots"}
WITHOUT_EFFECT = {"report": {"format"}, "analyze": {"format"}, "listing": {"json"}}
"""Flags that only shape printed output. Release 0.2 took them as keywords, so they are still accepted."""


def public(function: Callable[P, R]) -> Callable[P, R]:
    signature, ignored = inspect.signature(function), WITHOUT_EFFECT.get(function.__name__, set())

    @wraps(function)
    def checked(*arguments: Any, **given: Any) -> R:
        keywords = {name.replace("-", "_"): value for name, value in given.items() if name not in ignored}
        for name in keywords.keys() - signature.parameters.keys():
            if name in FOR_THE_COMMAND_LINE:
                raise UsageError(f"`{name}` is for the command line. Save the DataFrame that is returned.")
            if (value := keywords.pop(name)) is not None and value is not False:
                raise unknown(f"keyword of {function.__name__},", name, signature.parameters)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise UsageError(f"{function.__name__}: {error}.") from error
        return function(*arguments, **keywords)

    return checked


def takes_spec(declared: Callable[P, RunSpec]) -> Callable[[Callable[[RunSpec], R]], Callable[P, R]]:
    """From a function of a spec, makes one whose keywords are the spec's fields, for type checkers and for `help`."""

    def decorate(function: Callable[[RunSpec], R]) -> Callable[P, R]:
        @wraps(function)
        def with_keywords(**options: Any) -> R:
            return function(with_config(**options))

        returned = inspect.signature(function).return_annotation
        with_keywords.__signature__ = inspect.signature(declared).replace(return_annotation=returned)  # type: ignore[attr-defined]
        return with_keywords  # type: ignore[return-value]

    return decorate
