"""Turns what a method measures into plain numbers, which can be stored."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from bench.methods.core.objective import Diagnostics


class EpochLog:
    """The mean of each value that an objective logs. Sums stay on their device until the epoch ends."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()

    def add(self, name: str, value: Tensor | float) -> None:
        total, count = (value.detach().double().sum(), value.numel()) if isinstance(value, Tensor) else (value, 1)
        self.sums[name] = self.sums.get(name, 0) + total
        self._counts[name] += count

    def means(self) -> Diagnostics:
        return as_numbers({name: total / self._counts[name] for name, total in self.sums.items()})


def as_numbers(diagnostics: Mapping[str, Any]) -> Diagnostics:
    """A value that is not finite becomes None."""
    return {name: _plain(value) for name, value in diagnostics.items()}


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(own) for own in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
