"""What `bench run --dry-run` prints."""

import shutil
from collections import defaultdict

from tabulate import tabulate
from tqdm import tqdm

from bench.console import in_bytes, say
from bench.jobs import Job, count_stages
from bench.planning import costs
from bench.planning.graph import ancestry
from bench.planning.planner import Planner
from bench.runners.resources import Request


def print_forecast(planner: Planner, request: Request) -> None:
    survey = planner.survey({})
    jobs = survey.jobs
    ends = [*jobs, *(job for cell in survey.scorable for job in cell.goals), *survey.goals]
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
        [*group, len(to_run[group]), len(to_reuse[group]), sum(job.train_examples for job in to_run[group])]
        for group in sorted({*to_run, *to_reuse})
    ]
    print(tabulate(rows, ["Task", "Stage", "To run", "To reuse", "Training examples"], intfmt=","), end="\n\n")
    print(f"{len(survey.recorded)} of {len(planner.cells)} runs are done. At most {count_stages(jobs)} remain.")
    if jobs:
        _print_costs(jobs, planner, request)


def _print_costs(jobs: list[Job], planner: Planner, request: Request) -> None:
    size, resources = (
        costs.Size.of(jobs[0].context),
        request.divide(costs.worker_bytes(jobs, request.micro_batch)),
    )
    disk = sum(costs.disk_bytes(job, size) for job in jobs)
    work = sum(costs.seconds(job, size, resources.device, resources.threads) for job in jobs)
    # Workers that share a card also share its speed.
    time = tqdm.format_interval(work / max(resources.workers * (resources.gpus or 1), 1))
    root = planner.store.root
    free = shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free
    print(f"Disk: about {in_bytes(disk)} before the weights of losing trials are freed; {in_bytes(free)} is free.")
    workers = f"{resources.workers} worker(s) ({resources.device}, {resources.threads} thread(s) each)"
    print(f"Time: very roughly {time} on {workers}.")
    if disk > free:
        say("warning: the run may not fit on this disk.")
