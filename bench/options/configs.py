"""Reads `--configs FILE`: the winners of an earlier run's searches, perhaps edited."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bench.errors import UsageError, unknown
from bench.methods import Method
from bench.options.settings import changeable
from bench.results.searches import Searches, read_searches
from bench.spec.values import convert, match_name


@dataclass(frozen=True)
class Configs:
    path: Path
    searches: Searches

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, read_searches(path))

    def of(self, task: str, method: type[Method]) -> dict[str, Any]:
        """The file's values by field name, checked as `--set` would check them."""
        wanted = {(task.casefold(), name) for name in (method.name, *method.aliases)}
        found = [item for item in self.searches.searches if (item.task.casefold(), item.method.casefold()) in wanted]
        if len(found) > 1:
            raise UsageError(f"{self.path} has {len(found)} entries for {method.name} on {task}. Keep one.")
        if not found and method.settings():
            raise UsageError(f"{self.path} has no entry for {method.name} on {task}. Add one, or leave the method out.")
        keys, values = changeable(method), {}
        for written, value in (found[0].config if found else {}).items():
            if (key := match_name(written, keys)) is None:
                raise UsageError(f"{self.path}: {unknown(f'setting of {method.name},', written, keys)}")
            name, (owner, item) = keys[key]
            if value is not None:  # null marks a setting that a published recipe replaced
                values[name] = convert(f"{self.path}: {method.name}.{key}", str(value), owner, item)
        return values
