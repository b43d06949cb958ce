"""Prepares what the remaining jobs read, and hands them to a runner."""

import torch

from bench.console import say
from bench.engine.pretrained import check_backbone
from bench.jobs import count_stages
from bench.methods.core.stages import Fit
from bench.planner import Planner
from bench.runners.local import run_locally
from bench.runners.private_ray import private_ray
from bench.runners.resources import Resources
from bench.scheduler import Scheduler


def launch(planner: Planner, scheduler: Scheduler, resources: Resources, *, local: bool) -> None:
    jobs = scheduler.survey.jobs
    check_backbone(jobs[0].context.backbone, jobs[0].context.recipe.max_length)
    if again := [job for job in jobs if isinstance(job.stage, Fit) and planner.graph.receipt(job)]:
        say(f"warning: retraining {len(again)} finished stage(s), as their weights are needed but missing or outdated.")
    for inputs in planner.tasks:
        if any(job.context is inputs.context for job in jobs):
            inputs.write()
    where = "in this process" if local else f"with Ray Tune on {resources.workers} worker(s)"
    say(f"Running at most {count_stages(jobs)} {where}: {resources.device}, {resources.threads} thread(s) each.")
    if local:
        run_locally(scheduler, resources)
        return
    with private_ray(resources.workers * resources.threads, torch.cuda.device_count()):
        from bench.runners.tune import run_on_tune

        run_on_tune(scheduler, resources)
