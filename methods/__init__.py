"""What is compared. Each module here defines a method; `core` holds the parts that they are built from."""

import importlib
import pkgutil

from bench.methods.core.method import REGISTRY, ConfigError, Method, Unsuitable
from bench.methods.core.setup import Setup

__all__ = ["REGISTRY", "ConfigError", "Method", "Setup", "Unsuitable"]


def load_built_ins() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


# The methods import the public names, so `bench.extend` loads them once it has those, whichever is imported first.
importlib.import_module("bench.extend")
