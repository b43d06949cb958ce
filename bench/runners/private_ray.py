"""Starts a Ray instance that talks to nothing beyond loopback. Every start of Ray goes through here."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Ray reads these as it is imported. The third keeps the node on loopback; otherwise Ray looks for a routable address.
QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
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
def private_ray(cpus: int, gpus: int) -> Iterator[None]:
    os.environ.update(QUIET_ENVIRONMENT, RAY_AUTH_TOKEN=_TOKEN)
    import ray

    real_home = str(Path.home())
    # The folder outlives `ray.init`, since the head reads the file some time after it has started.
    with tempfile.TemporaryDirectory(prefix="bench-ray-") as scratch_home:
        write_bootstrap_config(Path(scratch_home))
        try:
            os.environ["HOME"] = scratch_home
            try:
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    resources={"TPU": 0},  # a node that might have TPUs asks a metadata server about them
                    include_dashboard=False,
                    object_store_memory=256 * 2**20,  # jobs exchange data through the run folder
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    runtime_env={"env_vars": {"HOME": real_home, **WORKER_ENVIRONMENT}},
                )
            finally:
                os.environ["HOME"] = real_home
            yield
        finally:
            ray.shutdown()
