"""Parses `--set KEY=VALUE` and `--search KEY=A,B` against the typed fields of the recipe and of each method."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Annotated, Any, get_type_hints

import pydantic

from bench.errors import UsageError, unknown
from bench.methods import REGISTRY, Method
from bench.methods.core.method import public_name
from bench.options.catalog import method_names
from bench.profiles import SEARCHABLE, Recipe

Target = tuple[type, Field[Any]]
"""A field, and the class that it belongs to."""


@dataclass(frozen=True)
class Machine:
    """Settings that are recorded with a result but do not name it."""

    threads: int | None = field(default=None, metadata={"limits": {"ge": 1}})
    micro_batch: int | None = field(default=None, metadata={"limits": {"ge": 1}})
    cuda_graphs: bool = False


@dataclass(frozen=True)
class Assignment:
    flag: str
    key: str
    owner: type
    name: str
    values: list[Any]

    @property
    def is_common(self) -> bool:
        """Whether it was given by a bare name, for every method that has the setting."""
        return issubclass(self.owner, Method) and "." not in self.key


@dataclass(frozen=True)
class Settings:
    assignments: list[Assignment]

    def of(self, owner: type) -> dict[str, Any]:
        """What the user pinned, by field name."""
        pinned = {name: given.values[0] for name, given in self._latest(owner).items() if given.flag == "--set"}
        return dict(sorted({**pinned, **getattr(owner, "pins", {})}.items()))

    def searched_of(self, owner: type) -> dict[str, list[Any]]:
        return {name: given.values for name, given in self._latest(owner).items() if given.flag == "--search"}

    def _latest(self, owner: type) -> dict[str, Assignment]:
        """A method's own key takes precedence over a bare one, and otherwise the later does."""
        base, pins = getattr(owner, "variant_of", None) or owner, getattr(owner, "pins", {})
        own = [given for given in self.assignments if given.owner is base and given.name not in pins]
        return dict(sorted({given.name: given for given in sorted(own, key=lambda given: not given.is_common)}.items()))


def parse_settings(pins: Sequence[str], searches: Sequence[str] = ()) -> Settings:
    assignments = []
    for flag, example, given in (("--set", "epochs=2", pins), ("--search", "lr=1e-5,3e-5", searches)):
        for assignment in given:
            key, equals, text = (part.strip() for part in assignment.partition("="))
            texts = [part.strip() for part in text.split(",") if part.strip()] if flag == "--search" else [text]
            if not (equals and texts):
                raise UsageError(f"{flag} {assignment!r} has no value. Write KEY=VALUE, as in {flag} {example}.")
            key = key.casefold()
            for owner, item in _targets(flag, key, text):
                values = dict.fromkeys(convert(f"{flag} {key}", part, owner, item) for part in texts)
                assignments.append(Assignment(flag, key, owner, item.name, list(values)))
    flags: dict[tuple[type, str, bool], str] = {}
    for parsed in assignments:
        if flags.setdefault((parsed.owner, parsed.name, parsed.is_common), parsed.flag) != parsed.flag:
            raise UsageError(f"{parsed.key} is both pinned by --set and searched by --search. Keep one of them.")
    return Settings(assignments)


def _targets(flag: str, key: str, text: str) -> list[Target]:
    shared: dict[str, list[Target]] = {
        item.name: [(owner, item)] for owner in (Recipe, Machine) for item in fields(owner)
    }
    if flag == "--search" and key in shared and key not in SEARCHABLE:
        raise UsageError(f"{key} must be the same for all trials. Use --set, or search {', '.join(SEARCHABLE)}.")
    of_methods = {
        f"{name}.{public_name(item.name)}": (method, item)
        for name, method in method_names().items()
        for item in method.settings()
    }
    if key in of_methods and (origin := origin_of(*of_methods[key])):
        raise UsageError(f"{key} is taken from {origin.partition('.')[0]}. Use {flag} {origin}={text}.")
    own = {
        name: target for name, target in of_methods.items() if name.split(".")[0] in REGISTRY and not origin_of(*target)
    }
    for method, item in own.values():
        if item.metadata["common"]:
            shared.setdefault(item.name, []).append((method, item))
    if key not in shared and key not in of_methods:
        raise unknown(f"{flag} key", key, [*shared, *own])
    return shared[key] if key in shared else [of_methods[key]]


def origin_of(method: type[Method], item: Field[Any]) -> str | None:
    """The key of the setting that this one follows, if it is not the method's own."""
    owner, name = item.metadata.get("inherits", (method.parent, item.name))
    return f"{owner.name}.{public_name(name)}" if owner else None


def convert(place: str, text: str, owner: type, item: Field[Any]) -> Any:
    kind = get_type_hints(owner)[item.name]
    if text.casefold() == "all" and item.default is None:
        return None
    constrained: Any = Annotated[kind, pydantic.Field(**item.metadata.get("limits", {}))]
    adapter = pydantic.TypeAdapter(constrained, config=pydantic.ConfigDict(allow_inf_nan=False))
    try:
        return adapter.validate_python(text.casefold())
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input", "the value", 1)
        raise UsageError(f"{place}={text}: {reason}.") from error
