"""The one model of what jobs cost: examples, memory, disk and time. The last three are rough."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from bench.backbones import read_config, shape_of
from bench.jobs import Context, Job
from bench.methods.core.stages import Blend, Ensemble, Features, Fit, Predict, SolveLastLayer, Train, Untouched, Vectors

PROCESS_BYTES = 700e6
TOKENS_PER_WORD = 1.25
# The CPU figures are round numbers that suit one thread of an AMD EPYC. The GPU's is assumed, and not measured.
FLOPS = {"cpu": 70e9, "cuda": 10e12}
SECONDS_PER_UPDATED_PARAMETER = {"cpu": 2e-9, "cuda": 0.0}
SECONDS_PER_ACTIVATION = {"cpu": 20e-9, "cuda": 0.0}
SECONDS_PER_STEP = 4e-3
SECONDS_PER_STAGE = 0.3
SECONDS_PER_SOLVED_EXAMPLE = 3e-3


@dataclass(frozen=True)
class Size:
    vocabulary: int
    width: int
    layers: int

    @classmethod
    def of(cls, context: Context) -> Self:
        if not context.backbone.pretrained:
            return cls(min(8000, context.train.words), 32, 1)
        return cls(read_config(context.backbone).get("vocab_size", 30_522), *shape_of(context.backbone))

    def learned(self, job: Job) -> int:
        """The parameters of a job's model that are not frozen, and so are stored."""
        rank = 0 if job.view and job.view.tiny else job.context.recipe.lora
        return 18 * rank * self.layers * self.width if rank else self.parameters

    def trained(self, job: Job) -> int:
        return self.learned(job) * job.trains

    @property
    def layer_parameters(self) -> int:
        return 12 * self.layers * self.width**2

    @property
    def parameters(self) -> int:
        return self.vocabulary * self.width + self.layer_parameters


def train_examples(job: Job) -> int:
    """As a record will count them. An upper bound, as earlier stages may choose the examples."""
    return _examples(job) * _encoders(job)


def worker_bytes(jobs: Sequence[Job], micro_batch: int | None) -> float:
    """The peak of one CPU worker on full-length batches. BERT-base at batch 64 comes to 12 GB."""
    size, length = Size.of(jobs[0].context), max(job.context.recipe.max_length for job in jobs)
    trained = [job for job in jobs if isinstance(job.stage, Train)]
    examples = max((min(job.recipe.batch_size, micro_batch or 10**9) * _encoders(job) for job in trained), default=0)
    activations = examples * length * size.layers * (22 * size.width + 3 * (size.width // 64) * length)
    # Weights, and for those that learn, gradients, two moments and two kept checkpoints, all in float32.
    weights = max(
        ((size.parameters + 5 * size.trained(job)) * _encoders(job) for job in trained), default=6 * size.parameters
    )
    return PROCESS_BYTES + 4 * (weights + activations)


def disk_bytes(job: Job, size: Size) -> float:
    context = job.context
    match job.stage:
        case Train(keep=keep, log_train=log_train):
            logits = log_train * (job.recipe.epochs + 1) * context.train.rows * context.classes
            return 4 * (len(keep) * _encoders(job) * _size(job, size).trained(job) + logits)
        case Blend() | Ensemble():
            return 4 * _encoders(job) * _size(job, size).learned(job)
        case Features():
            return 4 * size.width * (context.train.rows + context.dev.rows)
        case Vectors():
            return 4 * size.width * (job.target or context.train).rows
    return 4 * context.classes * (job.target or context.train).rows


def seconds(job: Job, size: Size, device: str, threads: int) -> float:
    size, (train, dev) = _size(job, size), (job.context.train, job.context.dev)
    per_layer = 24 * size.width**2 / FLOPS[device] + size.width * SECONDS_PER_ACTIVATION[device]
    per_token = (size.layers - 0.9) * per_layer  # the last layer computes [CLS] alone
    steps = _examples(job) / job.recipe.batch_size if isinstance(job.stage, Fit) else 0
    updates, words = 0.0, 0.0
    match job.stage:
        case Untouched():
            return SECONDS_PER_STAGE
        case SolveLastLayer():
            return SECONDS_PER_STAGE + SECONDS_PER_SOLVED_EXAMPLE * _examples(job) / 5
        case Train(log_train=log_train):
            checked = (job.stage.checks or job.recipe.epochs) * (dev.words + log_train * train.words)
            words = 3 * _examples(job) * train.words / train.rows + checked
            updates = steps * size.trained(job) * SECONDS_PER_UPDATED_PARAMETER[device]
        case Features() if not any(job.stage.vectors):
            words = train.words + dev.words
        case Blend() | Ensemble():
            words = dev.words
        case Vectors() | Predict(vectors=None, undecided=None):
            words = (job.target or train).words
    compute = _encoders(job) * (TOKENS_PER_WORD * words * per_token + updates)
    return SECONDS_PER_STAGE + SECONDS_PER_STEP * steps + compute / (threads**0.7 if device == "cpu" else 1)


def _encoders(job: Job) -> int:
    if isinstance(job.stage, Predict) and isinstance(job.stage.checkpoint.stage, Ensemble):
        return job.stage.checkpoint.stage.encoders
    return job.stage.encoders if isinstance(job.stage, Fit) else 1


def _examples(job: Job) -> int:
    stage, rows = job.stage, job.context.train.rows
    if not (isinstance(stage, Fit) and job.trains):
        return 0
    if isinstance(stage, SolveLastLayer):
        return rows
    if stage.steps:
        return stage.steps * job.recipe.batch_size
    return job.recipe.epochs * (stage.subset or rows if isinstance(stage, Train) else rows)


def _size(job: Job, backbone: Size) -> Size:
    tiny = job.view and job.view.tiny
    return Size(backbone.vocabulary, min(backbone.width, 128), min(backbone.layers, 2)) if tiny else backbone
