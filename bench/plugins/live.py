"""Hashes a method that the calling program defined, as in a notebook. It has no file, so its objects are read.

The hash covers each class's functions and fields, and whatever those reach: globals, closures and other classes.
"""

import dis
import hashlib
import importlib
import inspect
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from bench.core.errors import UsageError
from bench.core.failures import is_users
from bench.core.keys import key_of

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
MADE_BY_DATACLASS = "__create_fn__"


class Fingerprint:
    """`classes` collects the user's classes that were reached."""

    def __init__(self, root: type, package: str) -> None:
        self._package = package
        self._seen: dict[int, tuple[int, object]] = {}
        self.classes: list[type] = []
        self.digest = key_of(self._of(root))

    def _of(self, value: Any, names: frozenset[str] = frozenset()) -> object:
        """`names` are those that the reading function uses, which tell what it can take from a module."""
        if type(value) in PLAIN:
            return ascii(value)
        if isinstance(value, ModuleType):
            used = sorted(names & vars(value).keys()) if self._is_users(value.__name__) else []
            return [value.__name__, [self._of(vars(value)[name], names - {name}) for name in used]]
        if type(value) in (tuple, frozenset):
            return self._of_collection(value)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value  # held, or a later object could have the same id
        if isinstance(value, type | FunctionType) and not self._is_users(value.__module__):
            return [value.__module__, value.__qualname__]
        return self._of_object(value)

    def _of_object(self, value: Any) -> object:
        match value:
            case type():
                self.classes.append(value)
                return [value.__qualname__, self._of(value.__bases__), self._of(dict(_members(value)))]
            case FunctionType() if not self._is_users(value.__globals__.get("__name__")):  # as by @torch.no_grad()
                return [value.__code__.co_qualname, self._of(getattr(value, "__wrapped__", None))]
            case FunctionType():
                uses = list(_uses_in(value.__code__))
                names = frozenset(name for _, name in uses)
                reached = [value.__globals__.get(name) for how, name in uses if how in ("LOAD_GLOBAL", "LOAD_NAME")]
                reached += [_imported(name) for how, name in uses if how == "IMPORT_NAME"]
                reached += [cell.cell_contents for cell in value.__closure__ or ()]
                parts = [*reached, value.__defaults__, value.__kwdefaults__, vars(value)]
                return [self._of_code(value.__code__, value.__doc__), [self._of(part, names) for part in parts]]
            case property():
                return self._of((value.fget, value.fset))
            case cached_property():
                return self._of(value.func)
            case partial():
                return self._of((value.func, value.args, value.keywords))
            case MethodType():
                return self._of((value.__func__, value.__self__))
            case torch.Tensor():
                data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
                return [str(value.dtype), list(value.shape), hashlib.sha256(data.data).hexdigest()]
            case list() | set() | Mapping():
                return self._of_collection(value)
        if hasattr(value, "__wrapped__"):  # staticmethod, classmethod and lru_cache
            return [type(value).__name__, self._of(value.__wrapped__)]
        return self._of_state(value)

    def _of_collection(self, value: Iterable[Any]) -> object:
        if isinstance(value, set | frozenset):
            value = sorted(value, key=ascii)
        return [type(value).__name__, *map(self._of, value.items() if isinstance(value, Mapping) else value)]

    def _of_state(self, value: Any) -> object:
        """Any other object, by what pickle would store of it."""
        try:
            reduced = value.__reduce_ex__(4)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"it uses a {type(value).__name__}, which cannot be hashed ({error})") from error
        if isinstance(reduced, str):
            return [getattr(value, "__module__", None), reduced]
        return [self._of(list(part) if isinstance(part, Iterator) else part) for part in reduced]

    def _of_code(self, code: CodeType, doc: str | None = None) -> object:
        """Without file names and line numbers, which differ from one run of a cell to the next."""
        constants = [
            self._of_code(constant)
            if isinstance(constant, CodeType)
            else self._of(None if constant is doc else constant)
            for constant in code.co_consts
        ]
        arguments = code.co_varnames, code.co_argcount, code.co_kwonlyargcount
        return [code.co_code.hex(), code.co_exceptiontable.hex(), constants, code.co_names, arguments]

    def _is_users(self, module: str | None) -> bool:
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        if module in ("__main__", self._package) or module not in sys.modules:
            return True
        return file is not None and is_users(module or "", Path(file), self._package.partition(".")[0])


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    settings = fields(kind) if is_dataclass(kind) else ()
    for item in settings:
        default = item.default_factory if item.default is MISSING else item.default
        yield f"field {item.name}", None if default is MISSING else default
    for name, member in vars(kind).items():
        code = getattr(inspect.unwrap(member) if isinstance(member, FunctionType) else None, "__code__", None)
        is_machinery = name == "_abc_impl" or (name.startswith("__") and not code) or inspect.ismemberdescriptor(member)
        is_machinery |= name.startswith("__annotate")  # since Python 3.14, a function that works out the annotations
        if not is_machinery and not (code and code.co_qualname.startswith(MADE_BY_DATACLASS)):
            yield name, member


def _uses_in(code: CodeType) -> Iterator[tuple[str, str]]:
    """Each name with its instruction, so that `batch.labels` is not taken for a global called `labels`."""
    yield from (
        (instruction.opname, instruction.argval)
        for instruction in dis.get_instructions(code)
        if instruction.opcode in dis.hasname
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _uses_in(constant)


def _imported(name: str) -> ModuleType | None:
    """For an import inside a function, which may not have run yet."""
    with suppress(ImportError, ValueError):
        return importlib.import_module(name)
    return None
