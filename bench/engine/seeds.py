"""The seeds of a run's random streams."""

import numpy as np

from bench.methods.core.stages import Fit, Train


def stream(seed: int, purpose: str, epoch: int = 0) -> int:
    """The seed of one random stream, which depends on nothing that ran before."""
    return int(np.random.SeedSequence([seed, epoch, *purpose.encode()]).generate_state(1)[0])


def seed_of(stage: Fit, seed: int) -> int:
    """Each member of an ensemble has a seed that is no run's, and no other member's."""
    return (stage.member << 16) + seed if isinstance(stage, Train) and stage.member else seed
