"""The seconds from the start of `bench run` on `toy` to its first training step, and to its end."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tabulate import tabulate

PLUGIN = '''
import time
from dataclasses import dataclass

from bench.extend import Checkpoint, CrossEntropy, Method, Model, Train, register


@dataclass(frozen=True)
class Timed(CrossEntropy):
    def loss(self, outputs, batch):
        if batch.step == 0:
            with open({log!r}, "a") as file:
                print(time.time(), file=file)
        return super().loss(outputs, batch)


@register("timed")
@dataclass(frozen=True, kw_only=True)
class TimedErm(Method):
    """ERM, which notes when each training begins."""

    def plan(self, setup):
        return Model(Checkpoint(Train(Timed())))
'''


def timed_run(*options: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        plugin, log = Path(folder, "timed.py"), Path(folder, "starts")
        plugin.write_text(PLUGIN.format(log=str(log)))
        command = [
            sys.executable,
            "-m",
            "bench",
            "run",
            "--tasks",
            "toy",
            "--plugin",
            str(plugin),
            "--methods",
            "timed",
        ]
        began = time.time()
        subprocess.run([*command, "--trials", "0", *options], cwd=folder, check=True, capture_output=True)
        return min(map(float, log.read_text().split())) - began, time.time() - began


def table(turns: int) -> str:
    rows = []
    for name, options in {"Ray Tune": [], "--local": ["--local"]}.items():
        timings = zip(*(timed_run(*options) for _ in range(turns)), strict=True)
        rows.append(
            [name, *(f"{median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})" for seconds in timings)]
        )
    return tabulate(rows, ["Runner", "To the first step", "To the end of 3 seeds"], "pipe")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    print(table(parser.parse_args().turns))
