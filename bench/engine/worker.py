"""Runs one job and stores what it made. Ray workers and `--local` both come through here."""

import math
import platform
import time
import traceback
from importlib.metadata import version
from typing import Any

import torch
from safetensors.torch import save_file

import bench
from bench.backbones import sha256_of
from bench.engine.loop import Progress
from bench.engine.stages import StageRunner
from bench.jobs import Job, key_of
from bench.methods.core.stages import ARRAYS
from bench.store import Receipt, Store, part_path, save_receipt

PROGRESS_INTERVAL = 2.0


def attempt(job: Job, store: Store, device: str, threads: int, progress: Progress) -> str | None:
    """None on success. A failure is logged and returned in one line, so that other jobs go on."""
    try:
        run_job(job, store, device, threads, _throttled(progress))
    except Exception as error:
        store.log(job.key).parent.mkdir(exist_ok=True)
        store.log(job.key).write_text(f"{job.label}\n{traceback.format_exc()}", encoding="utf-8")
        return f"{type(error).__name__}: {error}".splitlines()[0]
    store.log(job.key).unlink(missing_ok=True)
    return None


def run_job(job: Job, store: Store, device: str, threads: int, progress: Progress) -> None:
    torch.set_num_threads(threads)
    inputs = [receipt for upstream, _ in job.inputs if (receipt := store.receipt(upstream.key))]
    product = StageRunner(job, store, torch.device(device), progress).run()
    fitted = product.fitted
    summary = {
        "key": job.key,
        "kind": job.stage.kind,
        "examples": fitted.examples,
        "seconds": fitted.seconds,
        "best_epoch": fitted.best_epoch or None,
        "epochs": fitted.epochs,
        "diagnostics": product.diagnostics,
        "environment": _environment(device, threads),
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
            inputs={receipt.key: receipt.checksum for receipt in inputs},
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


def _environment(device: str, threads: int) -> dict[str, Any]:
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "device": device,
        "hardware": torch.cuda.get_device_name() if device == "cuda" else cpu,
        "threads": threads,
        "python": platform.python_version(),
        "shortcut-bench": bench.__version__,
        **{library: version(library) for library in ("torch", "transformers", "numpy")},
    }
