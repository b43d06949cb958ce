"""What `bench run --dry-run` says about the work that is left."""

import shutil
from collections import defaultdict
from collections.abc import Iterator

from tabulate import tabulate
from tqdm import tqdm

from bench.console import in_bytes
from bench.jobs import Job, count_stages
from bench.planning import costs
from bench.planning.graph import ancestry
from bench.planning.planner import Planner, Survey
from bench.runners.resources import Placement, cpu_has_bf16

BF16_WIDTH = 128
"""The narrowest model for which bf16 was measured to be faster."""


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
        [*group, len(to_run[group]), len(to_reuse[group]), sum(map(costs.train_examples, to_run[group]))]
        for group in sorted({*to_run, *to_reuse})
    ]
    yield tabulate(rows, ["Task", "Stage", "To run", "To reuse", "Training examples"], intfmt=",") + "\n"
    yield f"{len(survey.recorded)} of {len(planner.runs)} runs are done. At most {count_stages(jobs)} remain."
    if jobs:
        yield from _costs(jobs, planner, placement)


def _costs(jobs: list[Job], planner: Planner, placement: Placement) -> Iterator[str]:
    size = costs.Size.of(jobs[0].context)
    resources = placement.divide(costs.worker_bytes(jobs, placement.spec.machine.micro_batch))
    disk = sum(costs.disk_bytes(job, size) for job in jobs)
    work = sum(costs.seconds(job, size, resources.device, resources.threads) for job in jobs)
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
