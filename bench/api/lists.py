"""The methods, tasks and profiles that there are."""

from dataclasses import asdict
from importlib.metadata import entry_points
from typing import Any

from bench.failures import ENTRY_POINTS
from bench.profiles import PROFILES
from bench.results.provenance import describe_settings
from bench.spec.values import Names, as_paths, one_of
from bench.tasks import builtin_tasks, read_task_file
from bench.tasks.generated import GENERATED

Entry = tuple[dict[str, Any], list[str]]
"""An object for JSON, and the lines that stand under its description in the table."""


def entries(what: str, plugin: Names | None) -> list[Entry]:
    what = one_of("list", ("methods", "tasks", "profiles"))("what", what)
    if what == "profiles":
        return _profiles()
    if what == "tasks" and not (plugin or entry_points(group=ENTRY_POINTS)):
        return _tasks()
    from bench import plugins  # imports torch, which the other lists do not need

    with plugins.loaded(as_paths("--plugin", plugin or ())):
        return _methods() if what == "methods" else _tasks()


def _methods() -> list[Entry]:
    from bench.options.catalog import describe_method, groups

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


def _tasks() -> list[Entry]:
    files = {name: read_task_file(path) for name, path in builtin_tasks().items()}
    files |= {name: task.made({})[0] for name, task in GENERATED.items()}
    return [
        (
            task.model_dump(include={"description", "citation", "text", "labels"})
            | {"name": name, "ood": list(task.ood)},
            [f"labels: {', '.join(task.labels or [])}", f"OOD splits: {', '.join(task.ood)}"],
        )
        for name, task in files.items()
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
