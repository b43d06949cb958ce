"""Sends one entry to TensorBoard, MLflow or Weights & Biases, each through its own library."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.errors import UsageError
from bench.hashing import key_of


@dataclass(frozen=True)
class Entry:
    """What a tracker calls a run."""

    name: str
    group: str
    settings: Mapping[str, Any]
    steps: Mapping[int, Mapping[str, float]]
    """The values of each epoch. A run's scores are at step 0."""


def to_tensorboard(entry: Entry, folder: Path, project: str) -> None:
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder / entry.name)) as writer:
        writer.add_text("settings", "".join(f"    {name} = {value!r}\n" for name, value in entry.settings.items()))
        for step, values in entry.steps.items():
            for name, value in values.items():
                writer.add_scalar(name, value, step)


def to_mlflow(entry: Entry, folder: Path, project: str) -> None:
    """To `MLFLOW_TRACKING_URI`, or else to a file store in the run folder."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # its own default would hold up the run for minutes
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(os.environ.get("MLFLOW_TRACKING_URI") or folder.as_uri())
    found = client.get_experiment_by_name(name := os.environ.get("MLFLOW_EXPERIMENT_NAME") or project)
    experiment = found.experiment_id if found else client.create_experiment(name)
    run = client.create_run(experiment, run_name=entry.name, tags={"group": entry.group}).info.run_id
    now = int(1000 * time.time())
    metrics = [Metric(name, value, now, step) for step, own in entry.steps.items() for name, value in own.items()]
    client.log_batch(run, metrics, [Param(name, str(value)) for name, value in entry.settings.items()])
    client.set_terminated(run)


def to_wandb(entry: Entry, folder: Path, project: str) -> None:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    # The machine's load and its console belong to the whole command, and not to this entry.
    settings = wandb.Settings(silent=True, console="off", x_disable_stats=True, x_disable_meta=True, disable_git=True)
    with wandb.init(
        project=os.environ.get("WANDB_PROJECT") or project,
        name=entry.name,
        group=entry.group,
        config=dict(entry.settings),
        dir=folder,
        settings=settings,
        reinit="create_new",  # a notebook may have a run of its own open
    ) as run:
        for step, values in entry.steps.items():
            run.log(dict(values), step=step)


SENDERS: dict[str, Callable[[Entry, Path, str], None]] = {
    "tensorboard": to_tensorboard,
    "mlflow": to_mlflow,
    "wandb": to_wandb,
}
ADDRESSES = {
    "mlflow": ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"),
    "wandb": ("WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_PROJECT", "WANDB_MODE"),
}
"""The variables that decide where a tracker's entries go."""


def destination(name: str) -> str:
    """A name for the tracker at its present address. An address can hold a password, so it is hashed."""
    address = {variable: value for variable in ADDRESSES.get(name, ()) if (value := os.environ.get(variable))}
    return f"{name}-{key_of(address)}" if address else name


def require_trackers(names: Sequence[str]) -> None:
    for name in names:
        if find_spec(library := {"tensorboard": "tensorboardX"}.get(name, name)) is None:
            raise UsageError(f"--log {name} needs the library {library}. Run `pip install {library}`, or leave it out.")
