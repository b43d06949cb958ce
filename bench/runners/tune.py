"""One Tune trial is one stage whose inputs exist. The driver owns the graph, so workers never wait or plan.

Import this only once `private_ray` has started, as Ray reads its settings on import.
"""

import io
import os
import tempfile
from contextlib import redirect_stdout
from typing import Any

from ray import tune
from ray.exceptions import OutOfMemoryError
from ray.tune.search import Searcher

from bench.jobs import Job
from bench.runners.resources import Resources
from bench.scheduler import Scheduler


class ReadyStages(Searcher):
    """Suggests the scheduler's ready jobs: search trials on ID dev, final seeds and predictions alike."""

    def __init__(self, scheduler: Scheduler, resources: Resources) -> None:
        super().__init__(metric="share", mode="max")
        self._scheduler, self._resources = scheduler, resources
        self._jobs: dict[str, Job] = {}
        self._errors: dict[str, str | None] = {}
        self.fault: Exception | None = None

    def suggest(self, trial_id: str) -> Any:
        if self._scheduler.finished or self.fault:
            return Searcher.FINISHED
        job = self._scheduler.next_job()
        if job is None:
            return None
        self._jobs[trial_id] = job
        store, resources = self._scheduler.store, self._resources
        return {"job": job, "store": store, "device": resources.device, "threads": resources.threads}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._scheduler.advance(self._jobs[trial_id], result["share"])
        if "failure" in result:
            self._errors[trial_id] = result["failure"]

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        failure = self._errors.pop(trial_id, "its worker died, perhaps for lack of memory; try fewer --workers")
        try:
            self._scheduler.finish(self._jobs.pop(trial_id), failure)
        except Exception as fault:  # Tune would log it as the trial's and carry on
            self.fault = self.fault or fault

    def save(self, checkpoint_path: str) -> None:
        """The run folder is the only state."""


def run_trial(config: dict[str, Any]) -> None:
    from bench.engine.worker import attempt

    def report(share: float) -> None:
        tune.report({"share": share})

    failure = attempt(config["job"], config["store"], config["device"], config["threads"], report)
    tune.report({"share": 1.0, "failure": failure})


def run_on_tune(scheduler: Scheduler, resources: Resources) -> None:
    # Left alone, Tune turns the first Ctrl-C into a normal return.
    os.environ["TUNE_DISABLE_SIGINT_HANDLER"] = "1"
    searcher = ReadyStages(scheduler, resources)
    # Even at verbose=0, Tune prints a banner that points to its scratch folder.
    with tempfile.TemporaryDirectory(prefix="bench-tune-") as storage, redirect_stdout(io.StringIO()):
        tuner = tune.Tuner(
            tune.with_resources(run_trial, {"cpu": resources.threads, "gpu": resources.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=searcher, num_samples=-1, max_concurrent_trials=resources.workers, reuse_actors=True
            ),
            run_config=tune.RunConfig(name="stages", storage_path=storage, verbose=0),
        )
        try:
            tuner.fit()
        except RuntimeError as error:
            # When Ray's memory monitor kills a worker, Tune ends the experiment and not just the trial.
            if isinstance(error.__cause__, OutOfMemoryError):
                raise MemoryError(
                    f"this machine ran out of memory with {resources.workers} worker(s). Finished stages are kept; "
                    "free some memory or lower --workers, and repeat the command."
                ) from error
            raise
    if searcher.fault:
        raise searcher.fault
