import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from bench.cli import main
from bench.results import sources
from bench.tasks import toy

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def call(*arguments):
    """The `bench` command, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as end:
            status = end.code
    return Outcome(status, out.getvalue(), err.getvalue())


def report_json(*arguments):
    outcome = call("report", *arguments, "--format", "json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def records_in(folder):
    return {(record.method, record.seed): record for record in sources.from_folder(folder).records}


def stages_in(folder):
    """Each stored stage with the time it was written, so that equality shows that nothing ran again."""
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("stages/*/stage.json")}


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the reference material {name}, which is not distributed with the project")
    return SHARED / name


class SmallTask:
    """A task file over a few generated rows, which trains in a fraction of a second."""

    def __init__(self, folder):
        self.folder, self.file, self.out = folder, folder / "small.toml", folder / "out"
        for split, rows in {"train": 200, "dev": 64, "flipped": 50}.items():
            toy.generate(split).head(rows).to_csv(folder / f"{split}.csv", index=False)
        self.file.write_text(
            'name = "small"\ntext = ["words", "cue"]\nlabel = "label"\ntrain = "train.csv"\ndev = "dev.csv"\n'
            '[ood.flipped]\npath = "flipped.csv"\n'
        )

    def arguments(self, *extra):
        usual = ["--profile", "smoke", "--methods", "erm", "--seeds", 1, "--trials", 0, "--gpus-per-trial", 0]
        return ["run", "--tasks", self.file, "--out", self.out, *usual, "--set", "threads=1", *extra]

    def run(self, *extra, status=0):
        outcome = call(*self.arguments("--local", *extra))
        assert outcome.status == status, outcome.err
        return outcome


@pytest.fixture
def small(tmp_path):
    return SmallTask(tmp_path)


@pytest.fixture(scope="session")
def full_run(tmp_path_factory):
    """Every method, tuned, over three seeds. Tests must not change its folder."""
    task = SmallTask(tmp_path_factory.mktemp("full"))
    task.options = ["--methods", "all", "--seeds", 3, "--trials", 2]
    task.outcome = task.run(*task.options)
    return task


@pytest.fixture(autouse=True)
def no_data_folder_from_the_environment(monkeypatch):
    monkeypatch.delenv("BENCH_DATA", raising=False)
