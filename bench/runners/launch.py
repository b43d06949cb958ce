"""Prepares what the remaining jobs read, and hands them to a runner."""

import torch

from bench.console import say
from bench.engine.pretrained import check_backbone, load_config
from bench.jobs import count_stages
from bench.methods.core.stages import Fit
from bench.planner import Planner
from bench.runners.local import run_locally
from bench.runners.private_ray import private_ray
from bench.runners.resources import Request, training_bytes
from bench.scheduler import Scheduler


def launch(planner: Planner, scheduler: Scheduler, request: Request) -> None:
    jobs = scheduler.survey.jobs
    backbone, recipe = jobs[0].context.backbone, jobs[0].context.recipe
    check_backbone(backbone, recipe.max_length)
    if again := [job for job in jobs if isinstance(job.stage, Fit) and planner.graph.receipt(job)]:
        say(f"warning: retraining {len(again)} finished stage(s), as their weights are needed but missing or outdated.")
    for inputs in planner.tasks:
        if own := [job for job in jobs if job.context is inputs.context]:
            inputs.write(own)
    encoders = 1 + any(isinstance(job.stage, Fit) and job.stage.objective.twins for job in jobs)
    resources = request.divide(training_bytes(load_config(backbone), recipe, encoders))
    where = "in this process" if request.local else f"with Ray Tune on {resources.workers} worker(s)"
    say(f"Running at most {count_stages(jobs)} {where}: {resources.device}, {resources.threads} thread(s) each.")
    if request.local:
        run_locally(scheduler, resources)
        return
    with private_ray(resources.workers * resources.threads, torch.cuda.device_count()):
        from bench.runners.tune import run_on_tune

        run_on_tune(scheduler, resources)
