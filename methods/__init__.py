"""What is compared. Each module here defines a method; `core` holds the parts that they are built from."""

import importlib
import pkgutil

from bench.methods.core import ConfigError, Method, Setup, Unsuitable
from bench.methods.core.registry import REGISTRY

__all__ = ["REGISTRY", "ConfigError", "Method", "Setup", "Unsuitable"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
