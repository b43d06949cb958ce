"""Runs one job and stores what it made. Ray workers and `--local` both come through here."""

import math
import os
import platform
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import torch
from safetensors.torch import save_file

import bench
from bench.engine.classifier import Diverged, Progress
from bench.engine.loop import Hooks
from bench.engine.savepoint import Savepoint
from bench.engine.stages import StageRunner
from bench.failures import LESS_MEMORY, Failure, is_disk_full
from bench.hashing import key_of, sha256_of
from bench.jobs import Job
from bench.methods.core.objective import MethodFailed
from bench.methods.core.stages import ARRAYS
from bench.runners.resources import Resources
from bench.store import Receipt, Store, part_path, save_receipt

PROGRESS_INTERVAL = 2.0


def attempt(job: Job, store: Store, resources: Resources, progress: Progress) -> Failure | None:
    """A failure is logged and returned in one line, so that other jobs go on."""
    log = store.log(job.key)
    try:
        run_job(job, store, resources, _throttled(progress))
    except Exception as error:
        failure = _failure(error)
        with suppress(OSError):  # a full disk takes no log
            log.parent.mkdir(exist_ok=True)
            log.write_text(f"{job.label}\n{traceback.format_exc()}", encoding="utf-8")
            failure = replace(failure, log=str(log.relative_to(store.root)))
        return failure
    log.unlink(missing_ok=True)
    store.savepoint(job.key).unlink(missing_ok=True)
    return None


def _failure(error: Exception) -> Failure:
    message = f"{type(error).__name__}: {error}".splitlines()[0]
    if is_disk_full(error):
        return Failure("disk", message)
    # The CPU's allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in message:
        return Failure("fault", f"out of memory; {LESS_MEMORY}")
    return Failure("method" if isinstance(error, Diverged | MethodFailed) else "fault", message)


def configure_torch(threads: int, precision: str) -> None:
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision("highest")  # or fp32 could mean TF32 on one node and not on the next
    if precision == "fp32":
        # oneDNN would keep a GELU kernel for each token count, and these pin gigabytes of heap. bf16 needs the cache.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")


def run_job(job: Job, store: Store, resources: Resources, progress: Progress) -> None:
    configure_torch(resources.threads, job.context.recipe.precision)
    device = resources.device if torch.cuda.is_available() else "cpu"  # the driver has warned of such a node
    inputs = [receipt for upstream, _ in job.inputs if (receipt := store.receipt(upstream.key))]
    checksums = {receipt.key: receipt.checksum for receipt in inputs}
    savepoint = Savepoint(store.savepoint(job.key), checksums, store.writing_file)
    hooks = Hooks(progress, savepoint=savepoint, micro_batch=resources.micro_batch)
    product = StageRunner(job, store, torch.device(device), hooks, resources.cuda_graphs and device == "cuda").run()
    fitted = product.fitted
    summary = {
        "key": job.key,
        "kind": job.stage.kind,
        "examples": fitted.examples,
        "seconds": fitted.seconds,
        "best_epoch": fitted.best_epoch or None,
        "epochs": fitted.epochs,
        "diagnostics": product.diagnostics,
        "environment": _environment(device, resources),
    }
    lineage = {key: stage for receipt in inputs for key, stage in receipt.lineage.items()} | {job.key: summary}
    parts = {ARRAYS: product.arrays, **fitted.weights}
    with store.writing(store.stage(job.key)) as draft:
        paths = {name: part_path(draft, name) for name in sorted(parts) if parts[name]}
        for name, path in paths.items():
            save_file(parts[name], path)
        receipt = Receipt(
            key=job.key,
            checksum=key_of([sha256_of(path) for path in paths.values()]),
            sizes={name: path.stat().st_size for name, path in paths.items()},
            inputs=checksums,
            lineage=lineage,
        )
        save_receipt(draft, receipt)


def _throttled(progress: Progress) -> Progress:
    """The loop reports every step, and each report costs a redraw or a round trip to the driver."""
    reported = -math.inf

    def report(share: float) -> None:
        nonlocal reported
        if time.monotonic() - reported > PROGRESS_INTERVAL:
            reported = time.monotonic()
            progress(share)

    return report


def _environment(device: str, resources: Resources) -> dict[str, Any]:
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "device": device,
        "hardware": torch.cuda.get_device_name() if device == "cuda" else cpu,
        "threads": resources.threads,
        "micro_batch": resources.micro_batch,
        "cuda_graphs": resources.cuda_graphs and device == "cuda",
        "python": platform.python_version(),
        "shortcut-bench": bench.__version__,
        **{library: version(library) for library in ("torch", "transformers", "numpy")},
    }
