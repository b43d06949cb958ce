"""Parses `--set KEY=VALUE` against the typed fields of the recipe and of each method."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Annotated, Any, get_type_hints

import pydantic

from bench.catalog import method_names
from bench.errors import UsageError, unknown
from bench.methods import REGISTRY, Method
from bench.methods.core.method import public_name
from bench.profiles import Recipe


@dataclass(frozen=True)
class Machine:
    """Settings that are recorded with a result but do not name it."""

    threads: int | None = field(default=None, metadata={"limits": {"ge": 1}})


@dataclass(frozen=True)
class Settings:
    values: dict[type, dict[str, Any]]
    """What the user pinned, by owning class and field name."""
    common: dict[type, dict[str, Any]]
    """The same for settings given by their bare name. A method's own value takes precedence."""

    def of(self, owner: type) -> dict[str, Any]:
        return self.common.get(owner, {}) | self.values.get(owner, {})


def parse_settings(assignments: Sequence[str]) -> Settings:
    shared = {item.name: (owner, item) for owner in (Recipe, Machine) for item in fields(owner)}
    of_methods = {
        f"{name}.{public_name(item.name)}": (method, item)
        for name, method in method_names().items()
        for item in fields(method)
    }
    common = [(method, item) for method, item in of_methods.values() if item.metadata["common"] and not method.parent]
    settings = Settings({}, {})
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UsageError(f"--set {assignment!r} has no value. Write KEY=VALUE, as in --set epochs=2.")
        key = key.casefold()
        if key in of_methods and (origin := _origin(*of_methods[key])):
            raise UsageError(f"{key} is taken from {origin.partition('.')[0]}. Use --set {origin}={text}.")
        if key in shared or key in of_methods:
            owner, item = shared[key] if key in shared else of_methods[key]
            settings.values.setdefault(owner, {})[item.name] = _convert(key, text, owner, item)
        elif owners := [(method, item) for method, item in common if item.name == key]:
            for method, item in owners:
                settings.common.setdefault(method, {})[item.name] = _convert(key, text, method, item)
        else:
            own = [name for name, owner in of_methods.items() if name.split(".")[0] in REGISTRY and not _origin(*owner)]
            raise unknown("--set key", key, [*shared, *(item.name for _, item in common), *own])
    return settings


def _origin(method: type[Method], item: Field[Any]) -> str | None:
    """The key of the setting that this one follows, if it is not the method's own."""
    owner, name = item.metadata.get("inherits", (method.parent, item.name))
    return f"{owner.name}.{public_name(name)}" if owner else None


def _convert(key: str, text: str, owner: type, item: Field[Any]) -> Any:
    kind = get_type_hints(owner)[item.name]
    if text.casefold() == "all" and item.default is None:
        return None
    constrained: Any = Annotated[kind, pydantic.Field(**item.metadata.get("limits", {}))]
    adapter = pydantic.TypeAdapter(constrained, config=pydantic.ConfigDict(allow_inf_nan=False))
    try:
        return adapter.validate_python(text.casefold())
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input", "the value", 1)
        raise UsageError(f"--set {key}={text}: {reason}.") from error
