"""Carries out each type of stage."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor, nn

from bench.engine.classifier import Classifier, Source, infer
from bench.engine.loop import Hooks, TrainingData, evaluate, fit, snapshot, stream
from bench.engine.models import Models
from bench.engine.savepoint import Fitted
from bench.engine.standard_head import is_the_backbones_own
from bench.engine.tokens import Rows, Tokens
from bench.jobs import GROUPS_FILE, TEXTS_FILE, Job, Texts
from bench.methods.core.heads import FeatureHead, Outputs
from bench.methods.core.objective import Diagnostics, Examples, Objective
from bench.methods.core.stages import (
    Checkpoint,
    Column,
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
    references,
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
            case Predict():
                model, (source,) = self._reading(stage.checkpoint, [stage.vectors], [self._target])
                return Product(infer(model, source, self.hooks.progress))
            case Vectors():
                return self._vectors(stage)
            case Features():
                return self._features(stage)
            case Derive():
                torch.manual_seed(stream(self.job.seed, stage.kind))
                values, diagnostics = stage.compute(self._examples(stage))
                return Product({stage.values.name: values}, diagnostics=diagnostics)
            case FromText():
                rows = json.loads((self.store.inputs(self.job.context.words_key) / TEXTS_FILE).read_bytes())
                return Product({stage.values.name: torch.tensor([stage.measure(texts) for texts in rows])})
            case TrainGroups():
                if (groups := self._groups(self.job.context.train_groups)) is None:
                    raise TypeError("only a method that sets reads_train_groups = True may read the groups")
                sizes = groups.bincount().tolist()
                arrays = {stage.values.name: groups, stage.count.name: torch.full_like(groups, len(sizes))}
                return Product(arrays, diagnostics={"group_sizes": sizes})
        raise TypeError(f"no way to run a {stage.kind} stage")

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
        if stored := [self._column(column) for column in vectors if column]:
            model = self._models.restored_head(checkpoint, stored[0].shape[1])
            return model.to(self.device), [CachedFeatures(values) for values in stored]
        return self._models.restored(checkpoint).to(self.device), [self._tokens(texts) for texts in splits]

    def _vectors(self, stage: Vectors) -> Product:
        model = self._models.restored(stage.checkpoint).to(self.device)

        def forward(inputs: object) -> Outputs:
            return {stage.values.name: model.encode(inputs)}

        return Product(infer(model, self._tokens(self._target), self.hooks.progress, forward))

    def _train(self, stage: Train) -> Product:
        context = self.job.context
        model = (self._models.restored(stage.start) if stage.start else self._models.new(stage)).to(self.device)
        train, size = self._tokens(context.train), context.train.rows
        allowed = self._column(stage.only).numpy() if stage.only else np.ones(size, dtype=bool)
        shuffled = np.random.RandomState(stream(self.job.seed, "subset")).permutation(np.flatnonzero(allowed))
        rows = np.sort(shuffled[: stage.subset])
        logged = np.flatnonzero(~allowed if stage.only else allowed)

        def log() -> Tensor:
            logits = torch.full((size, context.classes), torch.nan)
            logits[logged] = infer(model, train, rows=logged)["logits"]
            return logits

        data = self._data(train, self._examples(stage.objective), rows, self._tokens(context.dev))
        data = replace(data, draw_by=self._column(stage.draw_by) if stage.draw_by else None)
        fitted = self._fit(model, stage, data, replace(self.hooks, log=log if stage.log_train else None))
        arrays = {stage.seen.name: torch.from_numpy(np.isin(np.arange(size), rows))}
        if stage.log_train:
            arrays |= {stage.train_logits(epoch).name: values for epoch, values in fitted.logged.items()}
            arrays[stage.train_logits("best").name] = fitted.logged[fitted.best_epoch].clone()
        diagnostics = stage.objective.diagnose_state(fitted.state, data.examples)
        if stage.view and stage.view.tiny:
            diagnostics["tiny_parameters"] = sum(parameter.numel() for parameter in model.encoder.parameters())
        return Product(arrays, fitted, diagnostics | self._about_head(model.head))

    def _about_head(self, head: nn.Module) -> Diagnostics:
        return {} if self.job.context.recipe.head == "bench" else {"own_head": float(not is_the_backbones_own(head))}

    def _refit(self, stage: Refit) -> Product:
        train, dev = (self._column(column) for column in (stage.features.of("train"), stage.features.of("dev")))
        examples = self._examples(stage.objective).take(torch.from_numpy(self._rows_of(stage.features)))
        head = self._models.to_refit(stage, train.shape[1])
        model = Classifier(nn.Identity(), head)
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
        return np.flatnonzero(~self._column(features.without).numpy())

    def _data(self, train: Source, examples: Examples, rows: Rows, dev: Source) -> TrainingData:
        context = self.job.context
        dev_groups = self._groups(context.dev_groups)
        return TrainingData(train, examples, rows, dev, self._labels("dev"), context.select_by, dev_groups)

    def _groups(self, key: str | None) -> Tensor | None:
        return torch.from_numpy(np.load(self.store.inputs(key) / GROUPS_FILE)) if key else None

    def _fit(self, model: Classifier, stage: Fit, data: TrainingData, hooks: Hooks) -> Fitted:
        return fit(model, stage, self.job.recipe, data, self.job.seed, hooks)

    def _examples(self, reader: Objective | Derive) -> Examples:
        labels = self._labels("train")
        columns = {item: self._column(item) for item in references(reader) if isinstance(item, Column)}
        return Examples(labels, columns, labels.bincount(minlength=self.job.context.classes))

    def _column(self, column: Column) -> Tensor:
        with safe_open(self.store.part(self.job.upstream(column.stage).key, column.part), "pt") as file:
            values: Tensor = file.get_tensor(column.name)
        return values

    def _labels(self, split: str) -> Tensor:
        return torch.from_numpy(np.load(self.store.inputs(self.job.context.labels_key) / f"{split}.npy"))

    def _tokens(self, texts: Texts) -> Source:
        return Tokens.open(self.store.inputs(texts.key_under(self.job.view)))
