"""`bench new method` and `bench check`."""

import keyword
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from importlib.resources import files as package_files
from importlib.util import find_spec
from pathlib import Path
from string import Template

import pandas as pd

from bench import plugins
from bench.api.outputs import write_file
from bench.authoring import checks
from bench.console import say
from bench.errors import UsageError
from bench.methods.core.method import check_name
from bench.options.catalog import groups, method_names

Row = tuple[str, str, checks.Advice]


def write_plugin(name: str, folder: Path) -> Path:
    try:
        check_name(name)
    except ValueError as error:
        raise UsageError(f"the name {error}.") from error
    module = name.replace("-", "_")
    paths = {"method": folder / f"{module}.py", "test": folder / f"test_{module}.py"}
    if name in {*method_names(), *groups(), "untouched"}:
        raise UsageError(f"{name} is built in. Choose another name.")
    if existing := [path for path in paths.values() if path.exists()]:
        raise UsageError(f"{existing[0]} exists. Choose another name or another --output.")
    if find_spec(module) or keyword.iskeyword(module):
        raise UsageError(f"{module}.py would hide a name that Python already has. Choose another name.")
    words = {"name": name, "module": module, "title": module.title().replace("_", "")}
    for kind, path in paths.items():
        template = package_files("bench.authoring").joinpath(f"{kind}.py.template").read_text(encoding="utf-8")
        write_file(path, Template(template).substitute(words).encode(), "--output")
    command = shlex.join(["bench", "run", "--plugin", str(paths["method"]), "--methods", f"erm,{name}"])
    say(f"Wrote {paths['method']} and {paths['test']}. Next: {command}")
    return paths["method"]


def check_plugins(files: Sequence[Path]) -> pd.DataFrame:
    """With no file, the installed plugins are checked."""
    with plugins.loaded([]) if files else nullcontext():
        known = [dict(registry) for registry in plugins.REGISTRIES]
    with plugins.loaded(files):
        methods, tasks, metrics = (
            [name for name, own in registry.items() if name not in before or _is_from_a_file(own)]
            for registry, before in zip(plugins.REGISTRIES, known, strict=True)
        )
        rows = [
            (name, "equal rows on every call", checks.advice_of(partial(checks.check_task, name))) for name in tasks
        ]
        rows += [(name, "higher is better", checks.advice_of(partial(checks.check_metric, name))) for name in metrics]
    rows += [row for name in methods for row in _check_method(name, files)]
    if not rows:
        raise UsageError("no plugin is installed. Name a file, as in `bench check --plugin my_method.py`.")
    table = [{"name": name, "check": check, "passed": not own, "advice": own or ""} for name, check, own in rows]
    return pd.DataFrame(table)


def _is_from_a_file(registered: object) -> bool:
    """A plugin may take the name of a method that was built in later."""
    return registered.__module__.startswith(plugins.FILE_MODULE)


def _check_method(name: str, files: Sequence[Path]) -> Iterator[Row]:
    found: dict[str, checks.Advice] = {}
    with tempfile.TemporaryDirectory(prefix="bench-check-") as folder:
        for check, run in checks.MethodChecks(name, files, Path(folder)).in_order().items():
            failed = [own for own in (checks.TRAINS, checks.NEEDS.get(check, "")) if found.get(own)]
            found[check] = f"Not run, until `{failed[0]}` passes." if failed else checks.advice_of(run)
            yield name, check, found[check]
