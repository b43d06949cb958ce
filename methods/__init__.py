"""What is compared. Each module here defines a method; `core` holds the parts that they are built from."""

import importlib
import pkgutil

from bench.methods.core.method import REGISTRY, ConfigError, Method, Unsuitable
from bench.methods.core.setup import Setup

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["REGISTRY", "ConfigError", "Method", "Setup", "Unsuitable"]
