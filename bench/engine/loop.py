"""The one training loop, with selection of the best epoch on ID dev."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from bench.engine.tokens import Rows
from bench.jobs import Schedule
from bench.methods.core.heads import Outputs
from bench.methods.core.objective import Batch, Examples, percent
from bench.methods.core.stages import Fit

WARMUP_SHARE = 0.1
WEIGHT_DECAY = 0.01
INFERENCE_BATCH = 128
OBJECTIVE_STATE = "objective."

Progress = Callable[[float], None]
"""Receives the share of a job that is done."""


class Diverged(ArithmeticError):
    pass


class Source(Protocol):
    """The model's input for one split: tokens, or cached features."""

    def take(self, rows: Rows, device: torch.device) -> Any: ...

    def inference_order(self) -> Rows: ...


class Classifier(nn.Module):
    def __init__(self, encoder: nn.Module, head: nn.Module, *, bf16: bool = False) -> None:
        super().__init__()
        self.encoder, self.head, self.bf16 = encoder, head, bf16

    @property
    def device(self) -> torch.device:
        return next(self.head.parameters()).device

    def encode(self, inputs: Any) -> Tensor:
        """Only the encoder runs in low precision: heads and losses are always float32."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            hidden: Tensor = self.encoder(inputs)
        return hidden.float()

    def forward(self, inputs: Any) -> Outputs:
        outputs: Outputs = self.head(self.encode(inputs))
        return outputs


@dataclass(frozen=True, eq=False)
class TrainingData:
    train: Source
    examples: Examples
    rows: Rows
    """The examples to train on."""
    dev: Source
    dev_labels: Tensor
    classes: int


@dataclass(eq=False)
class Fitted:
    weights: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    epochs: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    """Counted from 1."""
    seconds: float = 0.0
    """Spent on optimiser steps."""


def stream(seed: int, purpose: str, epoch: int = 0) -> int:
    """The seed of one random stream, which depends on nothing that ran before."""
    return int(np.random.SeedSequence([seed, epoch, *purpose.encode()]).generate_state(1)[0])


def fit(
    model: Classifier,
    stage: Fit,
    schedule: Schedule,
    data: TrainingData,
    seed: int,
    progress: Progress,
    after_epoch: Callable[[], None] = lambda: None,
) -> Fitted:
    objective, device = stage.objective, model.device
    labels = data.examples.labels.to(device)
    columns = {column: values.to(device) for column, values in data.examples.columns.items()}
    class_counts = data.examples.labels[data.rows].bincount(minlength=data.classes).to(device)
    state = {name: value.to(device) for name, value in objective.initial_state(data.classes).items()}
    starts = range(0, len(data.rows), schedule.batch_size)
    total_steps = schedule.epochs * len(starts)
    optimiser = build_optimiser(model)
    fitted, step, best_accuracy = Fitted(), 0, -1.0

    for epoch in range(1, schedule.epochs + 1):
        order = np.random.RandomState(stream(seed, "order", epoch)).permutation(data.rows)
        order_on_device = torch.from_numpy(order).to(device)
        torch.manual_seed(stream(seed, "dropout", epoch))
        model.train()
        loss_sum, began = torch.zeros((), device=device), time.perf_counter()
        for start in starts:
            span = slice(start, start + schedule.batch_size)
            rows = order_on_device[span]
            extras = {column: values[rows] for column, values in columns.items()}
            batch = Batch(labels[rows], extras, class_counts, step, total_steps, state)
            loss = objective.loss(model(data.train.take(order[span], device)), batch)
            loss.backward()
            for group in optimiser.param_groups:
                group["lr"] = schedule.lr * rate_factor(step, total_steps)
            optimiser.step()
            optimiser.zero_grad()
            loss_sum += loss.detach()
            step += 1
            progress(step / total_steps)
        mean_loss = loss_sum.item() / len(starts)  # the epoch's one read from the device
        fitted.seconds += time.perf_counter() - began
        if not np.isfinite(mean_loss):
            raise Diverged(f"the loss became {mean_loss} in epoch {epoch}; try a lower learning rate")

        outputs = in_float64(infer(model, data.dev))
        accuracy = percent(objective.scores(outputs).argmax(-1) == data.dev_labels)
        dev = {"accuracy": accuracy, **objective.diagnose(outputs, data.dev_labels)}
        fitted.epochs.append({"train_loss": mean_loss, "dev": dev})
        if accuracy > best_accuracy:  # strictly, so the earliest epoch wins a tie
            best_accuracy, fitted.best_epoch = accuracy, epoch
            if "best" in stage.keep:
                fitted.weights["best"] = _snapshot(model, state)
        after_epoch()

    if "last" in stage.keep:
        fitted.weights["last"] = _snapshot(model, state)
    return fitted


def build_optimiser(model: nn.Module) -> torch.optim.AdamW:
    decayed: list[Tensor] = []
    exempt: list[Tensor] = []
    for name, parameter in model.named_parameters():
        (exempt if name.endswith("bias") or "norm" in name.lower() else decayed).append(parameter)
    groups = [{"params": decayed, "weight_decay": WEIGHT_DECAY}, {"params": exempt, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, betas=(0.9, 0.999), eps=1e-8, fused=True)


def rate_factor(step: int, total_steps: int) -> float:
    """Linear warm-up, then linear decay to 0."""
    warmup = int(WARMUP_SHARE * total_steps)
    return step / warmup if step < warmup else (total_steps - step) / (total_steps - warmup)


@torch.no_grad()
def infer(
    model: Classifier,
    source: Source,
    progress: Progress = lambda share: None,
    forward: Callable[[Any], Outputs] | None = None,
) -> Outputs:
    """Outputs in eval mode, on the CPU and in the split's order."""
    model.eval()
    order = source.inference_order()
    pieces: dict[str, list[Tensor]] = defaultdict(list)
    for start in range(0, len(order), INFERENCE_BATCH):
        inputs = source.take(order[start : start + INFERENCE_BATCH], model.device)
        for name, values in (forward or model)(inputs).items():
            pieces[name].append(values)
        progress(start / len(order))
    restore = torch.from_numpy(np.argsort(order))
    outputs = {name: torch.cat(values).cpu()[restore] for name, values in pieces.items()}
    # The argmax of NaN is a class like any other, and would be scored as one.
    if not all(values.isfinite().all() for values in outputs.values()):
        raise Diverged("the model's outputs are not finite; try a lower learning rate")
    return outputs


def in_float64(outputs: Outputs) -> Outputs:
    return {name: values.double() for name, values in outputs.items()}


def _snapshot(model: Classifier, state: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = model.state_dict() | {OBJECTIVE_STATE + name: value for name, value in state.items()}
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
