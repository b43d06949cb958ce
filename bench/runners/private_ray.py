"""Starts a Ray instance that talks to nothing beyond loopback. Every start of Ray goes through here."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

# Ray reads these as it is imported.
NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
QUIET_ENVIRONMENT = NO_USAGE_REPORTS | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps the node on loopback; otherwise Ray looks for a routable address
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
NODE_RESOURCES = {"TPU": 0.0}
"""A node that might have TPUs asks a metadata server about them."""
# Tune runs each trial in a new thread. glibc would give each a heap of its own and keep them all, so that a reused
# worker grows to several times what one stage needs.
WORKER_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}
# One per process, because Ray keeps the first token that it reads.
_TOKEN = secrets.token_hex(32)


def write_bootstrap_config(home: Path) -> Path:
    """A head that finds no such file probes cloud metadata addresses, even with usage statistics off."""
    path = home / "ray_bootstrap_config.yaml"
    path.write_text("provider: {type: local}\n", encoding="utf-8")
    return path


@contextmanager
def starting_quietly(scratch_home: Path) -> Iterator[None]:
    """Import Ray and start its head in this block. Keep the folder until Ray stops, as the head reads it later."""
    os.environ.update(QUIET_ENVIRONMENT, RAY_AUTH_TOKEN=_TOKEN)
    write_bootstrap_config(scratch_home)
    real_home, os.environ["HOME"] = str(Path.home()), str(scratch_home)
    try:
        yield
    finally:
        os.environ["HOME"] = real_home


@contextmanager
def private_ray(cpus: int, gpus: int) -> Iterator[None]:
    worker_environment = {"HOME": str(Path.home()), **WORKER_ENVIRONMENT}
    with tempfile.TemporaryDirectory(prefix="bench-ray-") as scratch_home, ExitStack() as cleanup:
        with starting_quietly(Path(scratch_home)):
            import ray

            cleanup.callback(ray.shutdown)
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                resources=NODE_RESOURCES,
                include_dashboard=False,
                object_store_memory=256 * 2**20,  # jobs exchange data through the run folder
                log_to_driver=False,
                logging_level=logging.ERROR,
                # A worker imports faster with the garbage collector off. Its first trial turns that on again.
                runtime_env={"env_vars": worker_environment, "worker_process_setup_hook": "gc.disable"},
                # Workers that start ahead of need lack that environment, so Ray would never use them.
                _system_config={"enable_worker_prestart": False, "prestart_worker_first_driver": False},
            )
        yield
