import io
import json
import os
import shlex
import socket
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings

from bench.cli import main
from bench.engine.devices import configure_kernels
from bench.methods.core.objective import Batch, Examples
from bench.results import sources
from bench.results.predictions import predictions_path
from bench.tasks import toy

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach a real host or the user's cache. A bound socket that never listens refuses every connection.
_closed, _cache = socket.socket(), tempfile.TemporaryDirectory(prefix="bench-tests-")
_closed.bind(("127.0.0.1", 0))
os.environ.update(BENCH_MIRROR=f"http://127.0.0.1:{_closed.getsockname()[1]}", BENCH_CACHE=_cache.name)
os.environ.update(HF_DATASETS_OFFLINE="1", HF_DATASETS_CACHE=_cache.name, no_proxy="127.0.0.1", NO_PROXY="127.0.0.1")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true")
os.environ.update({f"WANDB_{name}_DIR": _cache.name for name in ("CACHE", "CONFIG", "DATA")}, MLFLOW_TRACKING_URI="")

SHARED = Path(__file__).resolve().parents[2] / "shared"
SLOW_FILES = ("test_toy", "test_bert_logits", "test_committed_leaderboard")
TUNED = ["erm", "mos", "mos_uniform", "mos_argmin", "jtt", "confreg", "confreg_last", "groupdro_label", "reweight_crt"]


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


def share_weights(first, second):
    return not set(first.weights.values()).isdisjoint(second.weights.values())


def predictions_of(folder, record):
    return pd.read_parquet(predictions_path(folder, record))


def stages_in(folder):
    """Each stored stage with the time it was written, so that equality shows that nothing ran again."""
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("stages/*/stage.json")}


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the reference material {name}, which is not distributed with the project")
    return SHARED / name


def examples_of(labels, columns=None, classes=3):
    labels = torch.as_tensor(labels)
    return Examples(labels, columns or {}, labels.bincount(minlength=classes))


def batch_of(labels, columns=None, counts=(5, 5, 5), step=0, total_steps=1, state=None):
    labels = torch.as_tensor(labels)
    return Batch(labels, columns or {}, torch.tensor(counts), step, total_steps, state or {}, torch.arange(len(labels)))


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

    def repeat(self, record, *extra):
        """A record's command names files from the folder that has them."""
        with chdir(self.folder):
            return call(*shlex.split(record.command)[1:], *extra)

    def run(self, *extra, status=0):
        outcome = call(*self.arguments("--local", *extra))
        assert outcome.status == status, outcome.err
        return outcome


class NoisyTask(SmallTask):
    """Any number of classes, with label noise, so that every method finds hard examples, word overlap and groups."""

    def __init__(self, folder, classes=3, text='["words", "cue"]', rows=240):
        super().__init__(folder)
        random = np.random.RandomState(0)
        for split, size in {"train": rows, "dev": 64, "flipped": 50, "more": 40}.items():
            labels = random.permutation(size) % classes
            topics, cues = (np.where(random.rand(size) < 0.8, labels, random.randint(classes, size=size)) for _ in "tc")
            words = [f"topic{topic} filler{random.randint(5)} cue0" for topic in topics]
            table = pd.DataFrame({"words": words, "cue": [f"cue{cue}" for cue in cues], "label": labels})
            table["site"] = np.where(np.random.RandomState(1).rand(size) < 0.35 + 0.3 * (labels == 0), "north", "south")
            table.assign(label=[f"class{label}" for label in labels]).to_csv(folder / f"{split}.csv", index=False)
        # There are so few different texts that every split repeats train.
        keys = self.file.read_text().replace('["words", "cue"]', text) + "may_repeat_train = true\n"
        as_table = 'dev = { path = "dev.csv", may_repeat_train = true }'
        self.file.write_text(
            'attribute = "site"\nextra.more = "more.csv"\n' + keys.replace('dev = "dev.csv"', as_table)
        )

    def arguments(self, *extra):
        quick = ["inference_steps=100", "linear_moe.rho=0.1", "hme.rho=0.1", "dfr.draws=2", "dfr_true.draws=2"]
        quick += ["dfr.lambda=0.05"]  # 48 rows are separable, so under a weak penalty rounding decides the fit
        return super().arguments(*(word for value in quick for word in ("--set", value)), *extra)


@pytest.fixture
def small(tmp_path):
    return SmallTask(tmp_path)


@pytest.fixture(scope="session")
def full_run(tmp_path_factory):
    """A method for each way of sharing and searching, tuned, over three seeds. Tests must not change its folder."""
    task = SmallTask(tmp_path_factory.mktemp("full"))
    task.options = ["--methods", ",".join(TUNED), "--seeds", 3, "--trials", 2]
    task.outcome = task.run(*task.options)
    return task


@pytest.fixture(scope="session")
def every_method(tmp_path_factory):
    """The whole registry over two seeds, with the jobs that it ran. Tests must not change its folder."""
    from bench.runners import local

    task, attempt = NoisyTask(tmp_path_factory.mktemp("every")), local.attempt
    task.jobs = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "attempt", lambda job, *rest: attempt(task.jobs.setdefault(job.key, job), *rest))
        task.outcome = task.run("--methods", "all", "--seeds", 2)
    task.records = records_in(task.out)
    return task


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process, as do all the files that use `every_method`, so that it is built once."""
    sharing = {path for path in {item.path for item in items} if "every_method" in path.read_text(encoding="utf-8")}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("every_method" if item.path in sharing else item.path.stem))
    items.sort(key=lambda item: item.path.stem not in SLOW_FILES)  # or one of them would run alone at the end


@pytest.fixture(autouse=True)
def no_data_folder_from_the_environment(monkeypatch):
    monkeypatch.delenv("BENCH_DATA", raising=False)


CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    """Stands in for a card and for nvidia-smi."""

    def machine(card, capability, driver, cuda="13.0"):
        (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}, {capability}, 16384, {driver}'\n")
        tool.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        major, minor = map(int, capability.split("."))
        about = SimpleNamespace(name=card, major=major, minor=minor, total_memory=2**34)
        monkeypatch.setattr("torch.version.cuda", cuda)
        monkeypatch.setattr("torch.cuda.is_available", lambda: cuda is not None and driver >= "580")
        monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
        monkeypatch.setattr("torch.cuda.get_arch_list", lambda: CUDA_13)
        monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: about)
        monkeypatch.setattr("torch.cuda.get_device_capability", lambda: (major, minor))

    yield machine
    configure_kernels("fp32", "cpu")
    torch.backends.cuda.enable_cudnn_sdp(True)
