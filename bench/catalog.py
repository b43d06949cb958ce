"""Resolves the names of methods that users type."""

from collections.abc import Sequence

from bench.errors import unknown
from bench.methods import REGISTRY, Method


def method_names() -> dict[str, type[Method]]:
    return REGISTRY | {alias: method for method in REGISTRY.values() for alias in method.aliases}


def find_methods(names: Sequence[str]) -> list[type[Method]]:
    groups = {"all": list(REGISTRY.values())} | {name: [method] for name, method in method_names().items()}
    for name in names:
        if name.casefold() not in groups:
            raise unknown("method", name, groups)
    return list(dict.fromkeys(method for name in names for method in groups[name.casefold()]))
