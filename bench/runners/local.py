from functools import partial

from bench.engine.resources import Resources
from bench.engine.worker import attempt
from bench.runners.source import JobSource


def run_locally(scheduler: JobSource, resources: Resources) -> None:
    while job := scheduler.next_job():
        scheduler.finish(job, attempt(job, scheduler.store, resources, partial(scheduler.advance, job)))
