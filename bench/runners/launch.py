"""Prepares what the remaining jobs read, and hands them to a runner."""

from contextlib import nullcontext

import torch

from bench.console import say
from bench.costs import worker_bytes
from bench.engine.pretrained import check_backbone
from bench.jobs import count_stages
from bench.methods.core.stages import Fit
from bench.planner import Planner
from bench.runners.cluster import check_nodes
from bench.runners.local import run_locally
from bench.runners.private_ray import private_ray
from bench.runners.resources import Request
from bench.scheduler import Scheduler


def launch(planner: Planner, scheduler: Scheduler, request: Request) -> None:
    jobs = scheduler.survey.jobs
    resources = request.divide(worker_bytes(jobs, request.micro_batch))
    if request.cluster:
        check_nodes(request.cluster, resources, planner.store)
    check_backbone(jobs[0].context.backbone, jobs[0].context.recipe.max_length)
    if again := [job for job in jobs if isinstance(job.stage, Fit) and planner.graph.receipt(job)]:
        say(f"warning: retraining {len(again)} finished stage(s), as their weights are needed but missing or outdated.")
    if begun := [job for job in jobs if planner.store.savepoint(job.key).exists()]:
        say(f"Going on with {len(begun)} stage(s) from their last finished epoch.")
    for inputs in planner.tasks:
        if own := [job for job in jobs if job.context.task == inputs.task.name]:
            inputs.write(own)
    where = "in this process" if request.local else f"with Ray Tune on {resources.workers} worker(s)"
    say(f"Running at most {count_stages(jobs)} {where}: {resources.device}, {resources.threads} thread(s) each.")
    if request.local:
        run_locally(scheduler, resources)
        return
    with (
        nullcontext()
        if request.cluster
        else private_ray(resources.workers * resources.threads, torch.cuda.device_count())
    ):
        from bench.runners.tune import run_on_tune

        run_on_tune(scheduler, resources)
