"""The committed package, installed outside the checkout. It borrows this environment's libraries."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]


def succeed(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_runs_beside_the_users_own_tasks_methods_and_results(tmp_path, source):
    environment, work, pip = tmp_path / "venv", tmp_path / "work", [sys.executable, "-m", "pip", "--quiet"]
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        succeed("git", "clone", ROOT, tmp_path / "clone")
        succeed(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, tmp_path / "clone")
        (package,) = tmp_path.glob("*.whl")
    venv.create(environment)
    python = environment / "bin" / "python"
    succeed(*pip, "--python", python, "install", "--no-deps", package)
    # A folder that a .pth file names has its own .pth files ignored, and with them the editable install.
    (site,) = environment.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    (work / "results").mkdir(parents=True)
    for name in ("tasks.py", "results/__init__.py"):
        (work / name).write_text("raise SystemExit('the wrong module was imported')")
    (work / "methods.py").write_text((ROOT / "examples/smoothing.py").read_text())
    assert succeed(python, "-c", "import bench.results; print(bench.results.__file__)", cwd=work).startswith(str(site))
    options = "--plugin", "methods.py", "--methods", "erm,smoothing", "--seeds", 1, "--trials", 0, "--out", "results"
    assert "| smoothing " in succeed(environment / "bin" / "bench", "run", *options, cwd=work)
    succeed(python, "-m", "bench", "new", "method", "mine", cwd=work)
    assert "ok      mine: resuming" in succeed(python, "-m", "bench", "check", "--plugin", "mine.py", cwd=work)
    assert "Honda" in succeed(python, "-m", "bench", "report", "results", "--published", "--format", "html", cwd=work)
