import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from tabulate import tabulate

from bench.profiles import PROFILES
from bench.results.provenance import describe_settings
from bench.tasks import builtin_tasks, read_task_file

Entry = tuple[dict[str, Any], list[str]]
"""An object for JSON, and the lines that stand under its description in the table."""


def command(arguments: Namespace) -> int:
    found = entries(arguments)
    if arguments.json:
        print(json.dumps([entry for entry, _ in found], indent=1))
    else:
        rows = [[entry["name"], "\n  ".join([entry["description"], *details])] for entry, details in found]
        print(tabulate(rows, tablefmt="plain"))
    return 0


def entries(arguments: Namespace) -> list[Entry]:
    if arguments.what != "methods":
        return {"tasks": _tasks, "profiles": _profiles}[arguments.what]()
    from bench import plugins  # imports torch, which the other lists do not need

    with plugins.loaded(arguments.plugin):
        return _methods()


def _methods() -> list[Entry]:
    from bench.options.catalog import describe_method, groups

    entries = []
    for entry in map(describe_method, groups()["all"]):
        details = [f"{entry['citation']}; in {', '.join(entry['groups'])}"]
        details += [f"also called {alias}" for alias in entry["aliases"]]
        details += [_setting(f"{entry['name']}.{name}", item) for name, item in entry["settings"].items()]
        entries.append((entry, details))
    return entries


def _setting(key: str, setting: dict[str, Any]) -> str:
    by_task = f" ({describe_settings(setting['by_task'])})" if setting["by_task"] else ""
    search = f"; searches {', '.join(map(str, setting['search']))}" if setting["search"] else ""
    return f"{key}={setting['default']}{by_task}: {setting['description']}{search}"


def _tasks() -> list[Entry]:
    return [
        (
            task.model_dump(include={"description", "citation", "text", "labels"})
            | {"name": name, "ood": list(task.ood)},
            [f"labels: {', '.join(task.labels or [])}", f"OOD splits: {', '.join(task.ood)}"],
        )
        for name, task in zip(builtin_tasks(), map(read_task_file, builtin_tasks().values()), strict=True)
    ]


def _profiles() -> list[Entry]:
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
