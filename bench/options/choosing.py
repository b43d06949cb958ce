"""Resolves `--methods`: names, groups, and variants such as `mos:experts=5`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bench.errors import UsageError, unknown
from bench.methods import Method
from bench.methods.core.method import public_name
from bench.options.catalog import groups, method_names
from bench.options.settings import convert, origin_of

_VARIANTS: dict[tuple[type[Method], str], type[Method]] = {}


@dataclass(frozen=True)
class Chosen:
    methods: list[type[Method]]
    by_name: set[type[Method]]
    """Those asked for one by one. A group's members are left out of a task that does not suit them; these are not."""


def find_methods(names: Sequence[str]) -> Chosen:
    single = method_names()
    meanings = groups() | {name: [method] for name, method in single.items()}
    methods, by_name = [], set()
    for typed in names:
        name, *assignments = (part.strip() for part in typed.casefold().split(":"))
        if "=" in name:
            raise UsageError(
                f"--methods: {typed!r} names no method. Join settings by colons, as in mos:experts=5:ell=0."
            )
        if name not in meanings:
            raise unknown("method", name, meanings)
        found = [_variant(method, _pins(method, assignments, typed)) for method in meanings[name]]
        methods += found
        by_name.update(found if name in single else [])
    return Chosen(list(dict.fromkeys(methods)), by_name)


def _pins(method: type[Method], assignments: Sequence[str], typed: str) -> tuple[tuple[str, Any], ...]:
    owner = method.parent or method
    settings = {public_name(item.name): item for item in owner.settings() if not origin_of(owner, item)}
    pins = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not settings:
            raise UsageError(f"--methods {typed}: {method.name} has no setting of its own to vary. Leave it as it is.")
        if key not in settings:
            raise unknown(f"setting of {method.name},", key, settings)
        if not text or settings[key].name in pins:
            raise UsageError(
                f"--methods {typed}: give {key} one value, as in {method.name}:{key}={settings[key].default}."
            )
        pins[settings[key].name] = convert(f"--methods {method.name}:{key}", text, owner, settings[key])
    return tuple(sorted(pins.items()))


def _variant(method: type[Method], pins: tuple[tuple[str, Any], ...]) -> type[Method]:
    """The method under a name of its own, with some settings fixed. However they were typed, equal pins are one."""
    if not pins:
        return method
    name = ":".join([method.name, *(f"{public_name(key)}={str(value).removesuffix('.0')}" for key, value in pins)])
    parent = method.parent and _variant(method.parent, pins)
    own = {"name": name, "aliases": (), "parent": parent, "variant_of": method, "pins": dict(pins)}
    return _VARIANTS.setdefault((method, name), type(method.__name__, (method,), own))
