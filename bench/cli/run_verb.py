import sys
from argparse import Namespace
from dataclasses import fields

from bench.api.running import carry_out
from bench.cli.output import summary_for_terminal
from bench.console import emit, say, show
from bench.spec.config_file import with_config
from bench.spec.run import RunSpec


def command(arguments: Namespace) -> int:
    outcome = carry_out(with_config(**{item.name: getattr(arguments, item.name) for item in fields(RunSpec)}))
    if outcome.forecast:
        show(outcome.forecast)
    if leaderboard := outcome.leaderboard:
        if sys.stdout.isatty():
            print(summary_for_terminal(leaderboard.report), end="")
        else:
            emit(leaderboard.markdown)
        if leaderboard.file:
            say(f"Wrote the whole report to {leaderboard.file}.")
    if outcome.problem:
        say(f"error: {outcome.problem}")
    return 1 if outcome.problem else 0
