"""What one worker may use."""

from dataclasses import dataclass, field

from bench.spec.recipe import Machine


@dataclass(frozen=True)
class Resources:
    workers: int
    threads: int
    gpus: float
    """Per worker."""
    machine: Machine = field(default_factory=Machine)
    cpu_workers: int = 0
    """Beside the workers on GPUs: those for stages that use only the CPU. With none, such stages hold a GPU too."""

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"
