"""Builds the model that a stage describes, and rebuilds one from its checkpoints."""

from dataclasses import dataclass
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from bench.engine.encoder import Encoder, PaddedEncoder, Pooled, Twins
from bench.engine.graphed import GraphedEncoder
from bench.engine.loop import Classifier, stream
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


@dataclass(frozen=True)
class Models:
    """Models are built on the CPU, so that the initial weights are the same on every device."""

    job: Job
    store: Store
    cuda_graphs: bool = False

    def new(self, stage: Train) -> Classifier:
        encoder = self._encoder(stage)
        return Classifier(encoder, self._head(stage, encoder.width), bf16=self._bf16)

    def restored(self, checkpoint: Checkpoint) -> Classifier:
        encoder = self._encoder(checkpoint.origin)
        self._load(encoder, "encoder.", checkpoint)
        return Classifier(encoder, self._restored_head(checkpoint, encoder.width), bf16=self._bf16)

    def to_refit(self, stage: Refit, width: int) -> BareHead:
        """The layer that `stage` starts from, as a head on cached features."""
        layer = self._layer_to_refit(stage, self._restored_head(stage.base, width), width)
        return BareHead(layer, (stage.conventions or Conventions()).dropout)

    @property
    def _bf16(self) -> bool:
        return self.job.context.recipe.precision == "bf16"

    def _encoder(self, stage: Train) -> Encoder:
        first = self._one_encoder(stage, "encoder")
        return Twins(first, self._one_encoder(stage, "twin encoder")) if stage.objective.twins else first

    def _one_encoder(self, stage: Train, purpose: str) -> Encoder:
        context = self.job.context
        tiny = stage.view and stage.view.tiny
        torch.manual_seed(stream(self.job.seed, purpose))
        model = load_model(open_tiny(self.store.inputs(context.tiny_key(tiny))) if tiny else context.backbone)
        pooler = getattr(model, "pooler", None)
        encoder = build_encoder(model, cuda_graphs=self.cuda_graphs and not tiny)
        return Pooled(encoder, pooler) if stage.conventions and stage.conventions.pooler else encoder

    def _head(self, stage: Train, width: int) -> nn.Module:
        torch.manual_seed(stream(self.job.seed, "head"))
        head = stage.objective.head(width, self.job.context.classes)
        if stage.conventions and stage.conventions.pooler and isinstance(head, Head):
            return BareHead(head.out, stage.conventions.dropout)
        return head

    def _restored_head(self, checkpoint: Checkpoint, width: int) -> nn.Module:
        head = self._head(checkpoint.origin, width)
        for stage in (link.stage for link in checkpoint.chain):
            if isinstance(stage, Refit):
                layer = self._layer_to_refit(stage, head, width)
                head = BareHead(layer) if stage.features.layer == "encoder" else head
                head.out = layer
        self._load(head, "head.", checkpoint)
        return head

    def _layer_to_refit(self, stage: Refit, head: nn.Module, width: int) -> nn.Module:
        assert isinstance(head, FeatureHead), "only a head with one last layer can be refitted"
        torch.manual_seed(stream(self.job.seed, "last layer"))
        return stage.objective.layer_to_refit(head.out, width, self.job.context.classes)

    def _load(self, module: nn.Module, prefix: str, checkpoint: Checkpoint) -> None:
        """Each weight comes from the last checkpoint of the chain that has it."""
        wanted = list(module.state_dict())
        weights: dict[str, Tensor] = {}
        for link in checkpoint.chain:
            with safe_open(self.store.part(self.job.upstream(link.stage).key, link.part), "pt") as file:
                stored = set(file.keys())
                weights |= {name: file.get_tensor(prefix + name) for name in wanted if prefix + name in stored}
        module.load_state_dict(weights)
