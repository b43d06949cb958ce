"""What jobs cost in memory, disk and time, and what `--dry-run` says about that. The figures are rough."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tabulate import tabulate
from tqdm import tqdm

from bench.core.console import in_bytes
from bench.engine.backbones import read_config, shape_of
from bench.engine.jobs import Context, Job, count_stages
from bench.planning.graph import ancestry
from bench.planning.planner import Planner, Survey
from bench.runners.resources import Placement, cpu_has_bf16

PROCESS_BYTES = 700e6
TOKENS_PER_WORD = 1.25
# The CPU figures are round numbers that suit one thread of an AMD EPYC. The GPU's is assumed, and not measured.
FLOPS = {"cpu": 70e9, "cuda": 10e12}
SECONDS_PER_UPDATED_PARAMETER = {"cpu": 2e-9, "cuda": 0.0}
SECONDS_PER_ACTIVATION = {"cpu": 20e-9, "cuda": 0.0}
SECONDS_PER_STEP = 4e-3
SECONDS_PER_STAGE = 0.3
SECONDS_PER_SOLVED_EXAMPLE = 6e-4

BF16_WIDTH = 128
"""The narrowest model for which bf16 was measured to be faster."""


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

    def of_model(self, job: Job) -> Self:
        is_tiny = job.work.view and job.work.view.tiny
        return replace(self, width=min(self.width, 128), layers=min(self.layers, 2)) if is_tiny else self

    def learned(self, job: Job) -> int:
        """The parameters of a job's model that are not frozen, and so are stored."""
        rank = 0 if job.work.view and job.work.view.tiny else job.context.recipe.lora
        return 18 * rank * self.layers * self.width if rank else self.parameters

    @property
    def layer_parameters(self) -> int:
        return 12 * self.layers * self.width**2

    @property
    def parameters(self) -> int:
        return self.vocabulary * self.width + self.layer_parameters


def train_examples(job: Job) -> int:
    """As a record will count them."""
    return job.cost.examples * job.work.encoders


def worker_bytes(jobs: Sequence[Job], micro_batch: int | None) -> float:
    """The peak of one CPU worker on full-length batches. BERT-base at batch 64 comes to 12 GB."""
    size, length = Size.of(jobs[0].context), max(job.context.recipe.max_length for job in jobs)
    trained = [job for job in jobs if job.work.trains_the_encoder]
    examples = max((min(job.recipe.batch_size, micro_batch or 10**9) * job.work.encoders for job in trained), default=0)
    activations = examples * length * size.layers * (22 * size.width + 3 * (size.width // 64) * length)
    # Weights, and for those that learn, gradients, two moments and two kept checkpoints, all in float32.
    weights = ((size.parameters + 5 * size.learned(job)) * job.work.encoders for job in trained)
    return PROCESS_BYTES + 4 * (max(weights, default=6 * size.parameters) + activations)


def disk_bytes(job: Job, size: Size) -> float:
    cost, size = job.cost, size.of_model(job)
    weights = cost.stored_checkpoints * job.work.encoders * size.learned(job)
    return 4 * (weights + cost.stored_vectors * size.width + cost.stored_scores * job.context.classes)


def seconds(job: Job, size: Size, device: str, threads: int) -> float:
    cost, size = job.cost, size.of_model(job)
    per_layer = 24 * size.width**2 / FLOPS[device] + size.width * SECONDS_PER_ACTIVATION[device]
    per_token = (size.layers - 0.9) * per_layer  # the last layer computes [CLS] alone
    updated = cost.steps * size.learned(job) if job.work.trains_the_encoder else 0
    compute = TOKENS_PER_WORD * cost.words * per_token + updated * SECONDS_PER_UPDATED_PARAMETER[device]
    overhead = SECONDS_PER_STAGE + SECONDS_PER_STEP * cost.steps + SECONDS_PER_SOLVED_EXAMPLE * cost.solved_examples
    return overhead + job.work.encoders * compute / (threads**0.7 if device == "cpu" else 1)


def forecast(planner: Planner, survey: Survey, placement: Placement) -> Iterator[str]:
    """Lines of text."""
    jobs = survey.jobs
    ends = [*jobs, *(job for run in survey.scorable for job in run.goals), *survey.goals]
    ends += [job for study in planner.studies for job in study.tuning.considered]
    to_run: dict[tuple[str, str], list[Job]] = defaultdict(list)
    to_reuse: dict[tuple[str, str], set[str]] = defaultdict(set)
    for key, job in ancestry(ends).items():
        if key in survey.wanted or key in survey.foreseen:
            to_run[job.context.task, job.stage.kind].append(job)
        elif planner.graph.has(job, None):
            to_reuse[job.context.task, job.stage.kind].add(key)
    for record in survey.recorded.values():
        for stage in record.lineage:
            to_reuse[record.task, stage.kind].add(stage.key)
    rows = [
        [*group, len(to_run[group]), len(to_reuse[group]), sum(map(train_examples, to_run[group]))]
        for group in sorted({*to_run, *to_reuse})
    ]
    yield tabulate(rows, ["Task", "Stage", "To run", "To reuse", "Training examples"], intfmt=",") + "\n"
    yield f"{len(survey.recorded)} of {len(planner.runs)} runs are done. At most {count_stages(jobs)} remain."
    if jobs:
        yield from _costs(jobs, planner, placement)


def _costs(jobs: list[Job], planner: Planner, placement: Placement) -> Iterator[str]:
    size = Size.of(jobs[0].context)
    resources = placement.divide(worker_bytes(jobs, placement.spec.machine.micro_batch))
    disk = sum(disk_bytes(job, size) for job in jobs)
    work = sum(seconds(job, size, resources.device, resources.threads) for job in jobs)
    # Workers that share a card also share its speed.
    time = tqdm.format_interval(work / max(resources.workers * (resources.gpus or 1), 1))
    root = planner.store.root
    free = shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free
    yield f"Disk: about {in_bytes(disk)} before the weights of losing trials are freed; {in_bytes(free)} is free."
    if disk > free:
        yield "The run may not fit on this disk."
    workers = f"{resources.workers} worker(s) ({resources.device}, {resources.threads} thread(s) each)"
    yield f"Time: very roughly {time} on {workers}."
    could_gain = size.width >= BF16_WIDTH and jobs[0].context.recipe.precision != "bf16"
    if could_gain and not (resources.gpus or placement.cluster) and cpu_has_bf16():
        yield "This processor has bf16 instructions, so --set precision=bf16 may be faster. It changes the numbers."
