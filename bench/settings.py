"""Parses `--set KEY=VALUE` against the typed fields of the recipe and of each method."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Annotated, Any, get_type_hints

import pydantic

from bench.catalog import method_names
from bench.errors import UsageError, unknown
from bench.methods import REGISTRY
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

    def of(self, owner: type) -> dict[str, Any]:
        return self.values.get(owner, {})


def parse_settings(assignments: Sequence[str]) -> Settings:
    shared = {item.name: (owner, item) for owner in (Recipe, Machine) for item in fields(owner)}
    of_methods = {
        f"{name}.{public_name(item.name)}": (method, item)
        for name, method in method_names().items()
        for item in fields(method)
    }
    values: dict[type, dict[str, Any]] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UsageError(f"--set {assignment!r} has no value. Write KEY=VALUE, as in --set epochs=2.")
        key = key.casefold()
        if key in of_methods and (parent := of_methods[key][0].parent):
            name, _, setting = key.partition(".")
            raise UsageError(f"{name} takes its settings from {parent.name}. Use --set {parent.name}.{setting}={text}.")
        if key not in shared and key not in of_methods:
            own = [
                name for name, (method, _) in of_methods.items() if name.split(".")[0] in REGISTRY and not method.parent
            ]
            raise unknown("--set key", key, [*shared, *own])
        owner, item = shared[key] if key in shared else of_methods[key]
        values.setdefault(owner, {})[item.name] = _convert(key, text, owner, item)
    return Settings(values)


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
