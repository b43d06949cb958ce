"""Carries out each type of stage."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from bench.engine.encoder import build_encoder
from bench.engine.loop import OBJECTIVE_STATE, Classifier, Fitted, Progress, Source, TrainingData, fit, infer, stream
from bench.engine.pretrained import load_model
from bench.engine.tokens import Rows, Tokens
from bench.jobs import Job, Texts
from bench.methods.core.heads import Head, LastLayer, Outputs
from bench.methods.core.objective import Diagnostics, Examples, Objective
from bench.methods.core.stages import (
    Checkpoint,
    Column,
    Derive,
    Features,
    Fit,
    FitLastLayer,
    Predict,
    Train,
    references,
)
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
    progress: Progress

    def run(self) -> Product:
        match stage := self.job.stage:
            case Train():
                return self._train(stage)
            case FitLastLayer():
                return self._fit_last_layer(stage)
            case Predict():
                texts = self.job.target or self.job.context.train
                return Product(infer(self._restore(stage.checkpoint), self._tokens(texts), self.progress))
            case Features():
                return self._features(stage)
            case Derive():
                values, diagnostics = stage.compute(self._examples(stage))
                return Product({stage.values.name: values}, diagnostics=diagnostics)
        raise TypeError(f"no way to run a {type(stage).__name__} stage")

    def _train(self, stage: Train) -> Product:
        context = self.job.context
        model, train = self._new_model(stage.objective), self._tokens(context.train)
        shuffled = np.random.RandomState(stream(self.job.seed, "subset")).permutation(context.train.rows)
        rows = np.sort(shuffled[: stage.subset])
        logits: list[Tensor] = []

        def log_train() -> None:
            if stage.log_train:
                logits.append(infer(model, train)["logits"])

        fitted = self._fit(model, stage, train, self._tokens(context.dev), rows, log_train)
        arrays = {stage.seen.name: torch.from_numpy(np.isin(np.arange(context.train.rows), rows))}
        if stage.log_train:
            arrays |= {stage.train_logits(epoch).name: values for epoch, values in enumerate(logits, start=1)}
            arrays[stage.train_logits("best").name] = logits[fitted.best_epoch - 1].clone()
        return Product(arrays, fitted)

    def _fit_last_layer(self, stage: FitLastLayer) -> Product:
        train, dev = self._column(stage.features.of("train")), self._column(stage.features.of("dev"))
        torch.manual_seed(stream(self.job.seed, "last layer"))
        model = Classifier(torch.nn.Identity(), LastLayer(train.shape[1], self.job.context.classes)).to(self.device)
        return Product(
            fitted=self._fit(model, stage, CachedFeatures(train), CachedFeatures(dev), np.arange(len(train)))
        )

    def _features(self, stage: Features) -> Product:
        model = self._restore(stage.checkpoint)
        head = model.head
        assert isinstance(head, Head), "only a plain head has one set of features"

        def forward(inputs: object) -> Outputs:
            return {"features": head.features(model.encode(inputs))}

        train = infer(model, self._tokens(self.job.context.train), self.progress, forward)
        dev = infer(model, self._tokens(self.job.context.dev), forward=forward)
        return Product({stage.of("train").name: train["features"], stage.of("dev").name: dev["features"]})

    def _fit(
        self,
        model: Classifier,
        stage: Fit,
        train: Source,
        dev: Source,
        rows: Rows,
        after_epoch: Callable[[], None] = lambda: None,
    ) -> Fitted:
        examples = self._examples(stage.objective)
        data = TrainingData(train, examples, rows, dev, self._labels("dev"), self.job.context.classes)
        return fit(model, stage, self.job.schedule, data, self.job.seed, self.progress, after_epoch)

    def _new_model(self, objective: Objective) -> Classifier:
        """Built on the CPU, so that the initial weights are the same on every device."""
        context = self.job.context
        torch.manual_seed(stream(self.job.seed, "encoder"))
        encoder = build_encoder(load_model(context.backbone))
        torch.manual_seed(stream(self.job.seed, "head"))
        head = objective.head(encoder.width, context.classes)
        return Classifier(encoder, head, bf16=context.recipe.precision == "bf16").to(self.device)

    def _restore(self, checkpoint: Checkpoint) -> Classifier:
        weights: dict[str, Tensor] = {}
        for link in checkpoint.chain:
            weights |= load_file(self.store.part(self.job.upstream(link.stage).key, link.part))
        model = self._new_model(checkpoint.chain[0].stage.objective)
        model.load_state_dict({name: value for name, value in weights.items() if not name.startswith(OBJECTIVE_STATE)})
        return model

    def _examples(self, reader: Objective | Derive) -> Examples:
        columns = [item for item in references(reader) if isinstance(item, Column)]
        return Examples(self._labels("train"), {column: self._column(column) for column in columns})

    def _column(self, column: Column) -> Tensor:
        with safe_open(self.store.part(self.job.upstream(column.stage).key, column.part), "pt") as file:
            values: Tensor = file.get_tensor(column.name)
        return values

    def _labels(self, split: str) -> Tensor:
        return torch.from_numpy(np.load(self.store.inputs(self.job.context.labels_key) / f"{split}.npy"))

    def _tokens(self, texts: Texts) -> Tokens:
        return Tokens.open(self.store.inputs(texts.key))
