"""Only `bench` joins the packages, and light commands load no heavy library."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "tasks": {"torch", "transformers", "ray"},
    "methods": {"ray", "io", "os", "pathlib", "shutil", "pickle", "safetensors", "pandas"},
    "results": {"torch", "transformers", "ray"},
}
SHARED = {"tasks": {"bench.atomic"}, "results": {"bench.atomic"}, "methods": {"bench.extend"}}
WRITTEN_AS_PLUGINS = [
    *(ROOT / "methods" / f"{name}.py" for name in ("interpoll", "nfl", "blind", "wise_ft", "regularisers")),
    *sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("tests/plugins/*.py")]),
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            within = [f"bench.{alias.name}" for alias in node.names]
            yield from ["bench"] if node.level else within if node.module == "bench" else [node.module]


@pytest.mark.parametrize("package", FORBIDDEN)
def test_package_imports_only_what_it_may(package):
    imported = {name for path in (ROOT / package).rglob("*.py") for name in imports_of(path)}
    assert {".".join(name.split(".")[:2]) for name in imported if name.startswith("bench")} - SHARED[package] == {
        f"bench.{package}"
    }
    assert {name.split(".")[0] for name in imported} & FORBIDDEN[package] == set()


@pytest.mark.parametrize("path", WRITTEN_AS_PLUGINS, ids=lambda path: path.stem)
def test_only_public_names_are_used(path):
    from bench import extend

    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    used = {own.name for node in nodes if getattr(node, "module", "") == "bench.extend" for own in node.names}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used |= {node.attr for node in attributes if getattr(node.value, "id", "") == "extend"}
    assert {name for name in imports_of(path) if name.startswith("bench")} == {"bench.extend"}
    assert used <= set(extend.__all__)
    assert [node.attr for node in attributes if node.attr.startswith("_") and not node.attr.endswith("__")] == []


LAYERS = ["cli", "api", "authoring", "exporting", "analysis", "diagnosis", "recording", "planning", "runners", "engine"]


@pytest.mark.parametrize("layer", LAYERS)
def test_no_layer_imports_one_above_it(layer):
    imported = {name for path in (ROOT / "bench" / layer).rglob("*.py") for name in imports_of(path)}
    above = {f"bench.{name}" for name in LAYERS[: LAYERS.index(layer)]} | ({"argparse"} if layer != "cli" else set())
    assert {".".join(name.split(".")[:2]) for name in imported} & above == set()


def test_command_line_leaves_the_work_to_the_api_and_the_one_writer_imports_no_layer():
    imported = {
        ".".join(name.split(".")[:2]) for path in (ROOT / "bench/cli").glob("*.py") for name in imports_of(path)
    }
    assert imported.isdisjoint(f"bench.{name}" for name in ("planning", "runners", "engine", "recording", "exporting"))
    assert not any(name.startswith("bench") for name in imports_of(ROOT / "bench/atomic.py"))


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import bench.cli; bench.cli.build_parser()", {"torch", "ray", "pandas", "numpy", "pydantic"}),
        (
            "import bench.cli; assert bench.cli.main(['report', 'tests/fixtures/run_format_1']) == 0",
            {"torch", "ray", "matplotlib"},
        ),
        (
            "import bench.cli; assert bench.cli.main(['report', 'tests/fixtures/run_format_1', '--format=html']) == 0",
            {"torch", "ray"},
        ),
        (
            # Some releases of transformers import scikit-learn if they find it, and with it pandas.
            "import sys; sys.modules['sklearn'] = None; import bench.engine.worker",
            {"ray", "datasets", "pandas", "platformdirs", "bench.planning", "bench.runners"},
        ),
        ("import bench.cli.run_verb", {"ray", "transformers", "mlflow", "wandb"}),
        ("import bench.extend, bench.methods; assert 'xrm' in bench.methods.REGISTRY", {"pandas", "pydantic"}),
    ],
    ids=["help", "report", "report with plots", "training loop", "finished run", "public names"],
)
def test_libraries_that_are_not_loaded(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert set(loaded.stdout.splitlines()[-1].split()) & unwanted == set()
