"""The registry as users meet it: the names of methods and groups, and their descriptions."""

import inspect
from dataclasses import Field
from typing import Any, get_args

from bench.methods import REGISTRY, Method
from bench.methods.core.method import Family, public_name


def method_names() -> dict[str, type[Method]]:
    return REGISTRY | {alias: method for method in REGISTRY.values() for alias in method.aliases}


def groups() -> dict[str, list[type[Method]]]:
    families = {name: [method for method in REGISTRY.values() if method.family == name] for name in get_args(Family)}
    every = [method for members in families.values() for method in members]
    return {"all": every, "paper": [method for method in every if method.in_paper], **families}


def describe_method(method: type[Method]) -> dict[str, Any]:
    idea, _, notes = inspect.cleandoc(method.__doc__ or "").partition("\n")
    own = [] if method.parent else [item for item in method.settings() if "inherits" not in item.metadata]
    return {
        "name": method.name,
        "aliases": method.aliases,
        "description": idea,
        "notes": " ".join(notes.split()),
        "citation": method.citation,
        "groups": [name for name, members in groups().items() if method in members and name != "all"],
        "known_shortcut": method().knows_shortcut,
        "supervision": "train groups" if method.reads_train_groups else "nothing",
        "parent": method.parent.name if method.parent else None,
        "selection": method.selection,
        "settings": {
            public_name(item.name): {
                "default": item.default,
                "by_task": item.metadata["by_task"],
                "search": _searched(item),
                "description": item.metadata["doc"],
            }
            for item in own
        },
    }


def _searched(item: Field[Any]) -> tuple[Any, ...]:
    values, gentle = item.metadata["search"], item.metadata["gentle"]
    return tuple(values) if gentle is None or gentle in values else (*values, gentle)
