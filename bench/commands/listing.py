"""`bench list`: the methods, tasks and profiles that there are."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from bench.config import verbs
from bench.config.recipe import PROFILES
from bench.core.console import show
from bench.core.failures import ENTRY_POINTS
from bench.results.report.provenance import describe_settings
from bench.tasks import builtin_tasks, read_task_file
from bench.tasks.without_file import GENERATED

Listed = tuple[dict[str, Any], list[str]]
"""An object for JSON, and the lines that stand under its description in the table."""


def listing(options: verbs.ListingOptions) -> pd.DataFrame:
    return pd.DataFrame([entry for entry, _ in _entries(options.what, options.plugin)])


def list_command(options: verbs.ListCommand) -> int:
    found = _entries(options.what, options.plugin)
    if options.json:
        show(json.dumps([entry for entry, _ in found], indent=1))
    else:
        rows = [[entry["name"], "\n  ".join([entry["description"], *details])] for entry, details in found]
        show(tabulate(rows, tablefmt="plain"))
    return 0


def _entries(what: str, plugin: Sequence[Path]) -> list[Listed]:
    if what == "profiles":
        return _profiles()
    if what == "tasks" and not (plugin or entry_points(group=ENTRY_POINTS)):
        return _tasks()
    from bench.plugins.loading import loaded  # imports torch, which the other lists do not need

    with loaded(plugin):
        return _methods() if what == "methods" else _tasks()


def _methods() -> list[Listed]:
    from bench.methods.core.registry import describe_method, groups

    entries = []
    for entry in map(describe_method, groups()["all"]):
        details = [f"{entry['citation']}; in {', '.join(entry['groups'])}".removeprefix("; ")]
        details += [f"also called {alias}" for alias in entry["aliases"]]
        details += [_setting(f"{entry['name']}.{name}", item) for name, item in entry["settings"].items()]
        entries.append((entry, details))
    return entries


def _setting(key: str, setting: dict[str, Any]) -> str:
    by_task = f" ({describe_settings(setting['by_task'])})" if setting["by_task"] else ""
    search = f"; searches {', '.join(map(str, setting['search']))}" if setting["search"] else ""
    return f"{key}={setting['default']}{by_task}: {setting['description']}{search}"


def _tasks() -> list[Listed]:
    files = {name: read_task_file(path) for name, path in builtin_tasks().items()}
    files |= {name: task.made({})[1] for name, task in GENERATED.items()}
    return [
        (
            task.model_dump(include={"description", "citation", "text", "labels"})
            | {"name": name, "ood": list(task.ood)},
            [f"labels: {', '.join(task.labels or [])}", f"OOD splits: {', '.join(task.ood)}"],
        )
        for name, task in files.items()
    ]


def _profiles() -> list[Listed]:
    return [
        (
            asdict(profile),
            [
                f"backbone {profile.backbone}, {profile.seeds} seeds, {profile.trials} trials",
                describe_settings(asdict(profile.recipe)),
            ],
        )
        for profile in PROFILES.values()
    ]
