"""Carries out each type of stage."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bench.engine.classifier import Classifier, Source, finite, in_float64, infer
from bench.engine.combined import FITTED, RuleWithFit, blend_into, join_into
from bench.engine.encoder import Unchanged
from bench.engine.loop import Hooks, TrainingData, evaluate, fit, measure, snapshot
from bench.engine.models import Models
from bench.engine.savepoint import Fitted
from bench.engine.seeds import seed_of, stream
from bench.engine.standard_head import is_the_backbones_own
from bench.engine.stored import Stored
from bench.engine.supplying import supplies_for
from bench.engine.tokens import Rows
from bench.jobs import Job, Texts
from bench.methods.core.heads import FeatureHead, Outputs
from bench.methods.core.objective import CrossEntropy, Diagnostics, Examples, MethodFailed
from bench.methods.core.stages import (
    Blend,
    Checkpoint,
    Column,
    Combine,
    Decide,
    Derive,
    Features,
    Fit,
    FromText,
    Predict,
    Refit,
    SolveLastLayer,
    Train,
    TrainGroups,
    Untouched,
    Vectors,
)
from bench.spec.recipe import Machine
from bench.store import Store


@dataclass(frozen=True, eq=False)
class Product:
    arrays: dict[str, Tensor] = field(default_factory=dict)
    fitted: Fitted = field(default_factory=Fitted)
    diagnostics: Diagnostics = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class CachedFeatures:
    values: Tensor

    def take(self, rows: Rows, device: torch.device) -> Tensor:
        return self.values[rows].to(device, non_blocking=True)

    def inference_order(self) -> Rows:
        return np.arange(len(self.values))


@dataclass(frozen=True)
class StageRunner:
    job: Job
    store: Store
    device: torch.device
    hooks: Hooks
    machine: Machine = field(default_factory=Machine)

    def run(self) -> Product:
        match stage := self.job.stage:
            case Untouched():
                return Product(fitted=Fitted({"last": snapshot(self._models.new(stage), {})}))
            case Train():
                return self._train(stage)
            case Refit():
                return self._refit(stage)
            case Combine():
                return self._combine(stage)
            case Predict():
                return Product(self._predict(stage))
            case Vectors():
                return self._vectors(stage)
            case Features():
                return self._features(stage)
            case Derive():
                torch.manual_seed(stream(self.job.seed, stage.kind))
                values, diagnostics = stage.compute(self.stored.examples(stage))
                if not isinstance(values, Tensor) or values.shape[:1] != (self.job.context.train.rows,):
                    raise ValueError(f"{stage.kind}.compute must return a tensor with a row for each training example")
                return Product({stage.values.name: values.detach().contiguous()}, diagnostics=diagnostics)
            case FromText():
                return Product({stage.values.name: torch.tensor([stage.measure(texts) for texts in self.stored.texts])})
            case TrainGroups():
                if (groups := self.stored.groups(self.job.context.train_groups)) is None:
                    raise TypeError("only a method that sets reads_train_groups = True may read the groups")
                sizes = groups.bincount().tolist()
                arrays = {stage.values.name: groups, stage.count.name: torch.full_like(groups, len(sizes))}
                return Product(arrays, diagnostics={"group_sizes": sizes})
        raise TypeError(f"no way to run a {stage.kind} stage")

    @cached_property
    def stored(self) -> Stored:
        return Stored(self.job, self.store)

    @property
    def _models(self) -> Models:
        return Models(self.job, self.store, self.machine)

    @property
    def _target(self) -> Texts:
        return self.job.target or self.job.context.train

    def _reading(
        self, checkpoint: Checkpoint, vectors: Sequence[Column | None], splits: Sequence[Texts]
    ) -> tuple[Classifier, list[Source]]:
        """The model and its input for each split: the stored vectors if there are any, and otherwise the tokens."""
        if stored := [self.stored.column(column) for column in vectors if column]:
            model = self._models.restored_head(checkpoint, stored[0].shape[1])
            return model.to(self.device), [CachedFeatures(values) for values in stored]
        return self._models.restored(checkpoint).to(self.device), [self._tokens(texts) for texts in splits]

    def _predict(self, stage: Predict) -> Outputs:
        if stage.undecided and isinstance(decide := stage.checkpoint.stage, Decide):
            rule = RuleWithFit(decide.rule)
            rule.set_extra_state(self._models.stored(stage.checkpoint, [FITTED])[FITTED])
            return finite(rule(self.stored.outputs(stage.undecided)))
        model, (source,) = self._reading(stage.checkpoint, [stage.vectors], [self._target])
        return infer(model, source, self.hooks.progress)

    def _combine(self, stage: Combine) -> Product:
        dev = self._tokens(self.job.context.dev)
        data = self._data(dev, self.stored.examples(CrossEntropy()), np.arange(0), dev)
        if isinstance(stage, Decide):
            rule, outputs = RuleWithFit(stage.rule), self.stored.outputs(stage.on_dev)
            torch.manual_seed(stream(self.job.seed, "rule"))
            rule.fit(outputs, data.dev_labels)
            weights, measured = (
                {FITTED: rule.get_extra_state()},
                measure(in_float64(rule(outputs)), stage.objective, data),
            )
            return Product(fitted=Fitted({"last": weights}, [{"dev": measured}], best_epoch=1))
        model = self._models.blank(Checkpoint(stage, "last"))
        parts = (self._models.restored(part) for part in stage.parts)
        if isinstance(stage, Blend):
            moves_head = self.job.context.output_of_class is not None and is_the_backbones_own(model.head)
            blend_into(model, parts, stage, moves_head=moves_head)
        else:
            join_into(model, parts)
        epochs = [{"dev": evaluate(model.to(self.device), stage.objective, data)}]
        return Product(fitted=Fitted({"last": snapshot(model, {})}, epochs, best_epoch=1))

    def _vectors(self, stage: Vectors) -> Product:
        model = self._models.restored(stage.checkpoint).to(self.device)

        def forward(inputs: object) -> Outputs:
            return {stage.values.name: model.encode(inputs)}

        return Product(infer(model, self._tokens(self._target), self.hooks.progress, forward))

    def _train(self, stage: Train) -> Product:
        context = self.job.context
        model = (self._models.restored(stage.start) if stage.start else self._models.new(stage)).to(self.device)
        train, size = self._tokens(context.train), context.train.rows
        allowed = _as_choice(self.stored.column(stage.only)) if stage.only else np.ones(size, dtype=bool)
        shuffled = np.random.RandomState(stream(seed_of(stage, self.job.seed), "subset")).permutation(
            np.flatnonzero(allowed)
        )
        rows = np.sort(shuffled[: stage.subset])
        logged = np.flatnonzero(~allowed if stage.only else allowed)

        def log() -> Tensor:
            logits = torch.full((size, context.classes), torch.nan)
            logits[logged] = infer(model, train, rows=logged)["logits"]
            return logits

        data = self._data(train, self.stored.examples(stage.objective), rows, self._tokens(context.dev))
        draw_by = _as_weights(self.stored.column(stage.draw_by), rows) if stage.draw_by else None
        data = replace(data, draw_by=draw_by, supplies=supplies_for(stage, self.stored, self._models, self.device))
        fitted = self._fit(model, stage, data, replace(self.hooks, log=log if stage.log_train else None))
        arrays = {stage.seen.name: torch.from_numpy(np.isin(np.arange(size), rows))}
        if stage.log_train:
            arrays |= {stage.train_logits(epoch).name: values for epoch, values in fitted.logged.items()}
            arrays[stage.train_logits("best").name] = fitted.logged[fitted.best_epoch].clone()
        diagnostics = fitted.epochs[-1].get("train", {}) | stage.objective.diagnose_state(fitted.state, data.examples)
        if stage.view and stage.view.tiny:
            diagnostics["tiny_parameters"] = sum(parameter.numel() for parameter in model.encoder.parameters())
        return Product(arrays, fitted, diagnostics | self._about_head(model.head))

    def _about_head(self, head: nn.Module) -> Diagnostics:
        return {} if self.job.context.recipe.head == "bench" else {"own_head": float(not is_the_backbones_own(head))}

    def _refit(self, stage: Refit) -> Product:
        train, dev = (self.stored.column(column) for column in (stage.features.of("train"), stage.features.of("dev")))
        examples = self.stored.examples(stage.objective).take(torch.from_numpy(self._rows_of(stage.features)))
        head = self._models.to_refit(stage, train.shape[1])
        model = Classifier(Unchanged(train.shape[1]), head)
        data = self._data(CachedFeatures(train), examples, np.arange(len(train)), CachedFeatures(dev))
        if not isinstance(stage, SolveLastLayer):
            return Product(fitted=self._fit(model.to(self.device), stage, data, replace(self.hooks, micro_batch=None)))
        # Solvers stay on the CPU: they are small, and some are SciPy's.
        torch.manual_seed(stream(self.job.seed, "solver"))
        began = time.perf_counter()
        diagnostics = stage.objective.solve(head.out, train, examples)
        seconds = time.perf_counter() - began
        epochs = [{"dev": evaluate(model, stage.objective, data)}]
        fitted = Fitted({"last": snapshot(model, {})}, epochs, best_epoch=1, seconds=seconds, examples=len(train))
        replaces_head = stage.features.layer and self._about_head(head)
        return Product(fitted=fitted, diagnostics=diagnostics | (replaces_head or {}))

    def _features(self, stage: Features) -> Product:
        context = self.job.context
        model, (on_train, on_dev) = self._reading(stage.checkpoint, stage.vectors, [context.train, context.dev])
        head = model.head
        assert isinstance(head, FeatureHead), "only a head with one last layer has one set of features"

        def forward(inputs: object) -> Outputs:
            hidden = model.encode(inputs)
            return {"features": hidden if stage.layer == "encoder" else head.features(hidden)}

        train = infer(model, on_train, self.hooks.progress, forward, self._rows_of(stage))
        dev = infer(model, on_dev, forward=forward)
        return Product({stage.of("train").name: train["features"], stage.of("dev").name: dev["features"]})

    def _rows_of(self, features: Features) -> Rows:
        if features.without is None:
            return np.arange(self.job.context.train.rows)
        return np.flatnonzero(~self.stored.column(features.without).numpy())

    def _data(self, train: Source, examples: Examples, rows: Rows, dev: Source) -> TrainingData:
        context = self.job.context
        dev_groups = self.stored.groups(context.dev_groups)
        return TrainingData(train, examples, rows, dev, self.stored.labels("dev"), context.select_by, dev_groups)

    def _fit(self, model: Classifier, stage: Fit, data: TrainingData, hooks: Hooks) -> Fitted:
        return fit(model, stage, self.job.recipe, data, seed_of(stage, self.job.seed), hooks)

    def _tokens(self, texts: Texts) -> Source:
        return self.stored.tokens(texts, self.job.view)


def _as_choice(chosen: Tensor) -> NDArray[np.bool_]:
    if chosen.dtype != torch.bool or chosen.ndim != 1:
        raise ValueError("`only` needs one true or false for each training example")
    if not chosen.any():
        raise MethodFailed("`only` chooses no training example")
    return chosen.numpy()


def _as_weights(weights: Tensor, rows: Rows) -> Tensor:
    if weights.ndim != 1 or not (weights[rows].isfinite() & (weights[rows] >= 0)).all():
        raise ValueError("`draw_by` needs one finite weight of 0 or more for each training example")
    if not weights[rows].any():
        raise MethodFailed("`draw_by` gives every training example the weight 0")
    return weights
