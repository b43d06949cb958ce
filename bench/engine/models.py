"""Builds the model that a stage describes, and rebuilds one from its checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from bench.engine.classifier import Classifier
from bench.engine.encoder import Encoder, PaddedEncoder, Pooled, Twins
from bench.engine.graphed import GraphedEncoder
from bench.engine.loop import stream
from bench.engine.packed import PackedEncoder, is_packable
from bench.engine.pretrained import load_model
from bench.engine.tiny import open_tiny
from bench.jobs import Job
from bench.methods.core.heads import BareHead, FeatureHead, Head
from bench.methods.core.stages import Checkpoint, Conventions, Refit, Train
from bench.store import Store


def build_encoder(model: Any, *, cuda_graphs: bool = False) -> PaddedEncoder:
    if not is_packable(model.config):
        return PaddedEncoder(model)
    return GraphedEncoder(model) if cuda_graphs else PackedEncoder(model)


def blank_model(checkpoint: Checkpoint, classes: int, new_backbone: Callable[[], Any], *, bf16: bool) -> Classifier:
    """Of the checkpoint's shape, for weights that come from elsewhere than a run."""
    encoder = _encoder(checkpoint.origin, 0, new_backbone, cuda_graphs=False)
    return Classifier(encoder, _final_head(checkpoint, encoder.width, classes, 0), bf16=bf16)


def _encoder(stage: Train, seed: int, new_backbone: Callable[[], Any], *, cuda_graphs: bool) -> Encoder:
    def one(purpose: str) -> Encoder:
        torch.manual_seed(stream(seed, purpose))
        model = new_backbone()
        pooler = getattr(model, "pooler", None)
        encoder = build_encoder(model, cuda_graphs=cuda_graphs)
        return Pooled(encoder, pooler) if stage.conventions and stage.conventions.pooler else encoder

    return Twins(one("encoder"), one("twin encoder")) if stage.objective.twins else one("encoder")


def _head(stage: Train, width: int, classes: int, seed: int) -> nn.Module:
    torch.manual_seed(stream(seed, "head"))
    head = stage.objective.head(width, classes)
    if stage.conventions and stage.conventions.pooler and isinstance(head, Head):
        return BareHead(head.out, stage.conventions.dropout)
    return head


def _final_head(checkpoint: Checkpoint, width: int, classes: int, seed: int) -> nn.Module:
    """With the last layer that each refit in the chain gave it."""
    head = _head(checkpoint.origin, width, classes, seed)
    for stage in (link.stage for link in checkpoint.chain):
        if isinstance(stage, Refit):
            layer = _layer_to_refit(stage, head, width, classes, seed)
            head = BareHead(layer) if stage.features.layer == "encoder" else head
            head.out = layer
    return head


def _layer_to_refit(stage: Refit, head: nn.Module, width: int, classes: int, seed: int) -> nn.Module:
    assert isinstance(head, FeatureHead), "only a head with one last layer can be refitted"
    torch.manual_seed(stream(seed, "last layer"))
    return stage.objective.layer_to_refit(head.out, width, classes)


@dataclass(frozen=True)
class Models:
    """Models are built on the CPU, so that the initial weights are the same on every device."""

    job: Job
    store: Store
    cuda_graphs: bool = False

    def new(self, stage: Train) -> Classifier:
        encoder = self._encoder(stage)
        return Classifier(
            encoder, _head(stage, encoder.width, self.job.context.classes, self.job.seed), bf16=self._bf16
        )

    def restored(self, checkpoint: Checkpoint) -> Classifier:
        encoder = self._encoder(checkpoint.origin)
        self._load(encoder, "encoder.", checkpoint)
        return Classifier(encoder, self._restored_head(checkpoint, encoder.width), bf16=self._bf16)

    def to_refit(self, stage: Refit, width: int) -> BareHead:
        """The layer that `stage` starts from, as a head on cached features."""
        trained = self._restored_head(stage.base, width)
        layer = _layer_to_refit(stage, trained, width, self.job.context.classes, self.job.seed)
        return BareHead(layer, (stage.conventions or Conventions()).dropout)

    @property
    def _bf16(self) -> bool:
        return self.job.context.recipe.precision == "bf16"

    def _encoder(self, stage: Train) -> Encoder:
        context, tiny = self.job.context, stage.view and stage.view.tiny
        backbone = open_tiny(self.store.inputs(context.tiny_key(tiny))) if tiny else context.backbone
        return _encoder(stage, self.job.seed, partial(load_model, backbone), cuda_graphs=self.cuda_graphs and not tiny)

    def _restored_head(self, checkpoint: Checkpoint, width: int) -> nn.Module:
        head = _final_head(checkpoint, width, self.job.context.classes, self.job.seed)
        self._load(head, "head.", checkpoint)
        return head

    def _load(self, module: nn.Module, prefix: str, checkpoint: Checkpoint) -> None:
        """Each weight comes from the last checkpoint of the chain that has it."""
        wanted = list(module.state_dict())
        weights: dict[str, Tensor] = {}
        for link in checkpoint.chain:
            with safe_open(self.store.part(self.job.upstream(link.stage).key, link.part), "pt") as file:
                stored = set(file.keys())
                weights |= {name: file.get_tensor(prefix + name) for name in wanted if prefix + name in stored}
        module.load_state_dict(weights)
