"""LEADERBOARD.md says what the committed records say, and those are what today's code would make."""

import io
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from conftest import call, shared_file
from matplotlib.image import imread
from pyarrow.parquet import read_schema

from bench.methods import REGISTRY
from bench.results import sources
from bench.results.sections.answer import missing
from bench.results.sections.leaderboard import score_runs
from leaderboard.build import ROOT, generated
from leaderboard.parts import PLOTS, Parts

FOLDER = ROOT / "leaderboard"
PAGE = (ROOT / "LEADERBOARD.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def parts():
    return Parts(FOLDER)


def stale_files(root):
    def is_current(path, content):
        if path.suffix != ".png":
            return path.read_bytes() == content
        stored, drawn = imread(path), imread(io.BytesIO(content))
        return stored.shape == drawn.shape and np.allclose(
            stored, drawn, atol=0.1
        )  # platforms smooth edges differently

    files = generated(root)
    left_over = set((root / PLOTS).iterdir()) - set(files)
    return {path.name for path in files if not (path.exists() and is_current(path, files[path]))} | left_over


def test_page_plots_and_excerpt_are_current():
    assert not stale_files(ROOT), "run `make leaderboard`"


def test_changed_record_makes_them_stale(tmp_path):
    shutil.copytree(FOLDER, tmp_path / "leaderboard", ignore=shutil.ignore_patterns("stages", "inputs"))
    for name in ("README.md", "LEADERBOARD.md"):
        shutil.copy(ROOT / name, tmp_path)
    (path,) = tmp_path.glob("leaderboard/cpu/records/fever-mos-seed0-*.json")
    path.write_text(re.sub(r'("symmetric_v1": \{\s*"accuracy": )[\d.]+', r"\g<1>70.0", path.read_text()))
    assert stale_files(tmp_path) == {"LEADERBOARD.md", "README.md", "cpu_gains.png", "cpu_threshold_fever.png"}


@pytest.mark.parametrize("name", ["toy", "cpu"])
def test_commands_on_the_page_name_exactly_the_committed_records(name, tmp_path, monkeypatch):
    """A record's name hashes its data, settings and stages' versions, so this fails once the numbers would change."""
    monkeypatch.chdir(tmp_path)
    if name == "cpu":
        (tmp_path / "data").symlink_to(shared_file("data"))
        monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, file, revision: tmp_path / revision / file)
    done = 0
    for command in re.findall(rf"^bench (run .* --out runs/{name})$", PAGE.replace("\\\n", ""), re.MULTILINE):
        outcome = call(*shlex.split(command), "--out", FOLDER / name, "--gpus-per-trial", 0, "--dry-run")
        done += int(re.search(r"^(\d+) of \1 runs are done", outcome.out, re.MULTILINE)[1])
    assert done == len(sources.from_folder(FOLDER / name).records)


def test_it_covers_what_it_says(parts):
    def seeds(report, method):
        return min(cells[method].n_seeds for cells in report.summary.values())

    assert all(seeds(parts.toy, name) == 10 for name, method in REGISTRY.items() if not method.reads_train_groups)
    assert all(seeds(parts.real, name) >= 3 for name, method in REGISTRY.items() if method.in_paper)
    assert parts.real.results.tasks == ["fever", "mnli", "qqp"]


def test_every_method_far_below_erm_is_explained(parts):
    explained = set(re.findall(r"\*\*`(\w+)`\*\*", PAGE.partition("## Methods far below")[2]))
    assert explained == {method for method, *_ in parts.far_below}


def test_only_small_records_with_no_machine_path_are_committed():
    listed = subprocess.run(["git", "ls-files", "cpu", "toy"], cwd=FOLDER, capture_output=True, text=True)
    if listed.returncode:
        pytest.skip("needs a git checkout")
    files = [FOLDER / name for name in listed.stdout.splitlines()]
    tables = [path for path in files if path.suffix != ".json"]
    records = set(files) - set(tables)
    assert [path.name for path in records if re.search(r'[ "]/\w', path.read_text()) or path.stat().st_size > 1e5] == []
    assert {path.name.split("-")[1] for path in tables} == {"erm"}
    columns = {name.partition(":")[0] for path in tables for name in read_schema(path).names}
    assert columns == {"split", "gold", "predicted", "score"}


def test_every_gain_is_checked_and_none_is_marked_without_signal(parts):
    for report in (parts.real, parts.toy):
        assert list(missing(report)) == []
    silent = [column for column in parts.real.columns if parts.real.lacks_signal(column)]
    assert ("mnli", "hans") in silent
    assert not re.search("[▲△▼]", "".join(cell for own in silent for cell in score_runs(parts.real)[own].values()))
