"""What a plugin builds its method from. These names are public, and keep working in later releases."""

from bench.methods.core.heads import Outputs
from bench.methods.core.method import Method, register, setting
from bench.methods.core.objective import Batch, CrossEntropy, Objective, example_losses
from bench.methods.core.setup import Setup
from bench.methods.core.stages import Checkpoint, Column, Model, Train
from bench.methods.erm import erm

__all__ = [
    "Batch",
    "Checkpoint",
    "Column",
    "CrossEntropy",
    "Method",
    "Model",
    "Objective",
    "Outputs",
    "Setup",
    "Train",
    "erm",
    "example_losses",
    "register",
    "setting",
]
