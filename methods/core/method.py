"""The base class of methods, their settings and their registry. An instance of a method is one configuration."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Self, TypeVar, get_args

from bench.methods.core.combining import Model
from bench.methods.core.objective import Diagnostics
from bench.methods.core.published import PublishedRecipe
from bench.methods.core.search import Search, Space, best_of, candidates
from bench.methods.core.setup import Setup
from bench.methods.core.stages import Checkpoint, Fit, Stage

T = TypeVar("T")
F = TypeVar("F", bound=Fit)
M = TypeVar("M", bound="type[Method]")

Family = Literal[
    "baseline",
    "controls",
    "regularisers",
    "softmax_mixture",
    "bias_model",
    "no_bias_model",
    "frozen_features",
    "classical_mixture",
    "with_groups",
]

RECIPE_PREFIX = "recipe."
"""Marks a key of the shared recipe in a search space."""

REGISTRY: dict[str, type[Method]] = {}
LATER_NAMES = {
    *("controls", "erm_balanced", "logit_adjusted"),
    *("with_groups", "groupdro_true", "subg", "rwg", "dfr_true", "lisa"),
    *("regularisers", "swa", "ensemble", "token_dropout", "interpoll", "nfl_co", "nfl_cp", "blind", "wise_ft"),
}
"""Built in since plugins first could use them. A plugin that has such a name keeps it, in place of ours."""


class ConfigError(ValueError):
    """A method cannot run with these settings. The message says what to change."""


class Unsuitable(ConfigError):
    """A method has no meaning on this task. The message says why."""


def setting(
    default: T,
    doc: str,
    *,
    search: Sequence[T] = (),
    gentle: T | None = None,
    by_task: Mapping[str, T] | None = None,
    common: bool = False,
    implied: bool = False,
    **limits: float,
) -> T:
    """A method's field. `default` is MNLI's, and serves every task not in `by_task`. `limits` are ge, gt and le.

    A `common` setting means the same in every method that has it, so its bare name sets it in all of them. An
    `implied` one is left out of keys while at its default, so that adding it to a method leaves earlier records valid.
    A `gentle` value trains on a small backbone, where the default may not. A search tries it by its fifth trial.
    """
    metadata = {"doc": doc, "search": search, "gentle": gentle, "by_task": by_task or {}, "limits": limits}
    return field(default=default, metadata=metadata | {"common": common, "implied": implied})


def inherited(source: type[Method], name: str) -> Any:
    """A field that takes the value which `source` is set or tuned to."""
    (original,) = (item for item in fields(source) if item.name == name)
    changes = {"search": (), "gentle": None, "common": False, "inherits": (source, name)}
    return field(default=original.default, metadata={**original.metadata, **changes})


def public_name(field_name: str) -> str:
    """Users write `lambda` for the field `lambda_`."""
    return field_name.removesuffix("_")


@dataclass(frozen=True, kw_only=True)
class Method:
    """The first line of a method's docstring gives its idea, and the rest its departures from the source."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    parent: ClassVar[type[Method] | None] = None
    """The method whose chosen configuration this one takes, in place of a search of its own."""
    citation: ClassVar[str] = ""
    family: ClassVar[Family] = "no_bias_model"
    in_paper: ClassVar[bool] = False
    """Whether Table 2 of Honda et al. (2024) has a row for it."""
    published: ClassVar[PublishedRecipe | None] = None
    """The recipe of its released code, for the published preset."""
    fixed_by_preset: ClassVar[tuple[str, ...]] = ()
    """Fields that the published recipe takes the place of. Under it they are None."""
    version: ClassVar[int] = 1
    """Raise it when a release changes the method's search or decision rule; `make pin` says when that is needed."""
    selection: ClassVar[str] = "ID dev accuracy"
    """What `merit` measures, in words for reports."""
    merit_terms: ClassVar[tuple[str, ...]] = ()
    """The diagnostics that `merit` combines, which are kept with each trial."""
    reads_train_groups: ClassVar[bool] = False
    """Without this, no stage of the method can reach the attributes of the training examples."""
    variant_rule: ClassVar[str | None] = None
    """The selection rule that a variant such as `erm:select=worst_group` has in place of the run's."""
    variant_of: ClassVar[type[Method] | None] = None
    pins: ClassVar[Mapping[str, Any]] = {}
    """The values that a variant fixes, by their names in a search space."""

    recipe: tuple[tuple[str, Any], ...] = ()
    """Values of the shared recipe that a search or a variant changes. `plan` finds them applied in its setup."""

    def plan(self, setup: Setup) -> Model:
        raise NotImplementedError(f"give {type(self).__name__} a method `plan(setup)` that returns a Model")

    def trial(self, setup: Setup) -> Checkpoint | Stage:
        """What a search runs to judge this configuration."""
        return self.plan(setup).checkpoint

    def merit(self, diagnostics: Diagnostics) -> float:
        """How a search ranks a trial, from its stages and ID dev at its selected epoch. Higher is better."""
        return number(diagnostics, "accuracy")

    def search(self, space: Space, budget: int) -> Search[Self]:
        """Try at most `budget` configurations, starting from this one."""
        return best_of(candidates(self, space, budget, self.gentle_values(space)))

    @classmethod
    def gentle_values(cls, space: Space) -> dict[str, Any]:
        """The gentle values of the settings that the user has neither pinned nor given other values to search."""
        declared = {item.name: item.metadata for item in cls.settings() if item.metadata["gentle"] is not None}
        return {name: own["gentle"] for name, own in declared.items() if space.get(name) == own["search"]}

    @property
    def knows_shortcut(self) -> bool:
        """Whether it was designed around the very shortcut that the test sets probe."""
        return False

    @classmethod
    def under_recipe(cls, stage: F, setup: Setup) -> F:
        """`stage` with the method's own recipe if the published preset is on, and otherwise as it is."""
        return cls.published.applied_to(stage, setup) if cls.published and setup.published else stage

    @classmethod
    def settings(cls) -> list[Field[Any]]:
        return [item for item in fields(cls) if item.name != "recipe"]

    @classmethod
    def space(cls, setup: Setup) -> Space:
        searched = {item.name: item.metadata["search"] for item in cls.settings() if item.metadata["search"]}
        return {name: values for name, values in searched.items() if name not in cls.unused_fields(setup)}

    @classmethod
    def unused_fields(cls, setup: Setup) -> tuple[str, ...]:
        return cls.fixed_by_preset if setup.published else ()

    @classmethod
    def default(cls, task: str) -> Self:
        return cls(**{item.name: item.metadata["by_task"].get(task, item.default) for item in cls.settings()})

    @classmethod
    def source(cls) -> type[Method] | None:
        """The method that its inherited fields come from, whose search must end before its own begins."""
        return next((item.metadata["inherits"][0] for item in cls.settings() if "inherits" in item.metadata), None)

    def inheriting(self, chosen: Method) -> Self:
        taken = {item.name: item.metadata["inherits"][1] for item in self.settings() if "inherits" in item.metadata}
        recipe = tuple(sorted((dict(chosen.recipe) | dict(self.recipe)).items()))
        return replace(self, recipe=recipe, **{name: getattr(chosen, field) for name, field in taken.items()})

    def changed(self, values: Mapping[str, Any]) -> Self:
        """`values` has the keys of a search space."""
        own = {name: value for name, value in values.items() if not name.startswith(RECIPE_PREFIX)}
        recipe = {name.removeprefix(RECIPE_PREFIX): value for name, value in values.items() if name not in own}
        return replace(self, recipe=tuple(sorted((dict(self.recipe) | recipe).items())), **own)

    @classmethod
    def configured(cls, config: Mapping[str, Any]) -> Self:
        """The inverse of `config`."""
        names = {public_name(item.name): item.name for item in cls.settings()}
        return cls().changed(
            {names.get(key, RECIPE_PREFIX + key.removeprefix(RECIPE_PREFIX)): value for key, value in config.items()}
        )

    @classmethod
    def recipe_key(cls, name: str) -> str:
        """A recipe key is shown by its plain name, unless the method has a setting of that name."""
        return RECIPE_PREFIX + name if name in [item.name for item in cls.settings()] else name

    @classmethod
    def public_key(cls, name: str) -> str:
        """What users write for a key of a search space."""
        return cls.recipe_key(name.removeprefix(RECIPE_PREFIX)) if name.startswith(RECIPE_PREFIX) else public_name(name)

    @property
    def config(self) -> dict[str, Any]:
        own = {public_name(item.name): getattr(self, item.name) for item in self.settings()}
        return own | {self.recipe_key(name): value for name, value in self.recipe}

    @property
    def short_config(self) -> dict[str, Any]:
        """What keys hash: `config` without the implied settings that are at their default."""
        implied = [(public_name(item.name), item.default) for item in self.settings() if item.metadata["implied"]]
        return {name: value for name, value in self.config.items() if (name, value) not in implied}


def number(diagnostics: Diagnostics, name: str) -> float:
    value = diagnostics[name]
    assert isinstance(value, int | float)
    return value


def check_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or name in {"all", "paper", *get_args(Family)} - LATER_NAMES:
        raise ValueError(f"{name!r} must be lower-case letters, digits, _ and -, and not the name of a group")


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("bench.methods")


def _may_replace(method: type[Method], holder: type[Method], name: str) -> bool:
    """A notebook registers its method again whenever the cell is run."""
    if is_built_in(holder):
        return name in LATER_NAMES
    same_class = method.__qualname__ == holder.__qualname__
    return method.__module__ == holder.__module__ and (same_class or method.__module__ == "__main__")


def register(name: str, *, aliases: tuple[str, ...] = (), parent: type[Method] | None = None) -> Callable[[M], M]:
    """With a `parent`, the method takes that method's tuned settings, and has no search of its own."""

    def add(method: M) -> M:
        check_name(name)
        holders = [other for other in REGISTRY.values() if name in (other.name, *other.aliases)]
        if not all(_may_replace(method, other, name) for other in holders):
            raise ValueError(f"a method called {name!r} is already registered")
        method.name, method.aliases, method.parent = name, aliases, parent
        REGISTRY[name] = method
        return method

    return add
