from functools import partial

from bench.engine.worker import attempt
from bench.runners.resources import Resources
from bench.runners.scheduler import Scheduler


def run_locally(scheduler: Scheduler, resources: Resources) -> None:
    while job := scheduler.next_job():
        scheduler.finish(job, attempt(job, scheduler.store, resources, partial(scheduler.advance, job)))
