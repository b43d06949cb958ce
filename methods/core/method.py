"""The base class of methods, their settings and their registry. An instance of a method is one configuration."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self, TypeVar

from bench.methods.core.objective import Diagnostics
from bench.methods.core.search import Search, Space, best_of, candidates
from bench.methods.core.stages import Model

T = TypeVar("T")
M = TypeVar("M", bound="type[Method]")

REGISTRY: dict[str, type[Method]] = {}


class ConfigError(ValueError):
    """A method cannot run with these settings. The message says what to change."""


@dataclass(frozen=True)
class Setup:
    """What a plan may know about its task and the shared recipe. Nothing here derives from OOD data."""

    task: str
    train_rows: int
    epochs: int
    lr: float


def setting(
    default: T, doc: str, *, search: Sequence[T] = (), by_task: Mapping[str, T] | None = None, **limits: float
) -> T:
    """A method's field. `default` is MNLI's, and serves every task not in `by_task`. `limits` are ge, gt and le."""
    return field(default=default, metadata={"doc": doc, "search": search, "by_task": by_task or {}, "limits": limits})


def public_name(field_name: str) -> str:
    """Users write `lambda` for the field `lambda_`."""
    return field_name.removesuffix("_")


@dataclass(frozen=True, kw_only=True)
class Method:
    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    parent: ClassVar[type[Method] | None] = None
    """The method whose chosen configuration this one takes, in place of a search of its own."""
    version: ClassVar[int] = 1
    """Raise it when the search or the decision rule changes."""
    selection: ClassVar[str] = "ID dev accuracy"
    """What `merit` measures, in words for reports."""

    def plan(self, setup: Setup) -> Model:
        raise NotImplementedError

    def merit(self, dev: Diagnostics) -> float:
        """How a search ranks a run, from ID dev at its selected epoch. Higher is better."""
        return number(dev, "accuracy")

    def search(self, space: Space, budget: int) -> Search[Self]:
        """Try at most `budget` configurations, starting from this one."""
        return best_of(candidates(self, space, budget))

    @classmethod
    def space(cls, setup: Setup) -> Space:
        return {field.name: field.metadata["search"] for field in fields(cls) if field.metadata["search"]}

    @classmethod
    def default(cls, task: str) -> Self:
        return cls(**{field.name: field.metadata["by_task"].get(task, field.default) for field in fields(cls)})

    @property
    def config(self) -> dict[str, Any]:
        return {public_name(field.name): getattr(self, field.name) for field in fields(self)}


def number(diagnostics: Diagnostics, name: str) -> float:
    value = diagnostics[name]
    assert isinstance(value, int | float)
    return value


def register(name: str, *, aliases: tuple[str, ...] = (), parent: type[Method] | None = None) -> Callable[[M], M]:
    def add(method: M) -> M:
        if name in REGISTRY:
            raise ValueError(f"a method called {name!r} is already registered")
        method.name, method.aliases, method.parent = name, aliases, parent
        REGISTRY[name] = method
        return method

    return add
