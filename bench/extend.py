"""What a plugin is built from. These names are public, and keep working in later releases."""

from bench.code.data_files import data_file
from bench.methods import load_built_ins
from bench.methods.core.bias import BiasModel, WithBiasModel, bias_model_setting
from bench.methods.core.combining import Model, blend, ensemble_of
from bench.methods.core.heads import Head, LastLayer, Outputs
from bench.methods.core.learner import Helper, Learner
from bench.methods.core.method import ConfigError, Method, Unsuitable, number, register, setting
from bench.methods.core.objective import (
    Batch,
    CrossEntropy,
    Diagnostics,
    Examples,
    MethodFailed,
    Objective,
    at_gold,
    draw_from_groups,
    example_losses,
    percent,
)
from bench.methods.core.search import Search, Space, at_most, best_of, candidates
from bench.methods.core.setup import Setup
from bench.methods.core.stages import Checkpoint, Column, Derive, FittedRule, FromText, Predict, Train
from bench.methods.erm import ERM, erm
from bench.registering import register_metric, register_task
from bench.results.metrics import Counts

__all__ = [
    "ERM",
    "Batch",
    "BiasModel",
    "Checkpoint",
    "Column",
    "ConfigError",
    "Counts",
    "CrossEntropy",
    "Derive",
    "Diagnostics",
    "Examples",
    "FittedRule",
    "FromText",
    "Head",
    "Helper",
    "LastLayer",
    "Learner",
    "Method",
    "MethodFailed",
    "Model",
    "Objective",
    "Outputs",
    "Predict",
    "Search",
    "Setup",
    "Space",
    "Train",
    "Unsuitable",
    "WithBiasModel",
    "at_gold",
    "at_most",
    "best_of",
    "bias_model_setting",
    "blend",
    "candidates",
    "data_file",
    "draw_from_groups",
    "ensemble_of",
    "erm",
    "example_losses",
    "number",
    "percent",
    "register",
    "register_metric",
    "register_task",
    "setting",
]

load_built_ins()
