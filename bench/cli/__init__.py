"""The `bench` command. Each verb's module is imported only when it is used, so that `--help` is instant."""

import importlib
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from bench.cli.parser import build_parser
from bench.console import say
from bench.errors import UsageError
from bench.importing import collector_paused


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 for success, 1 for failed work and 2 for bad input."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # reports hold ± and ▲, whatever the locale
    try:
        return _dispatch(arguments)
    except KeyboardInterrupt:
        say("Interrupted. Finished epochs are kept; repeat the command to go on.")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the flush at exit would fail again
        return 1
    except MemoryError:
        say("error: this machine ran out of memory. Use smaller files, or a machine with more.")
        return 1
    except OSError as error:
        say(f"error: {error}")
        return 1


def _dispatch(arguments: Namespace) -> int:
    with collector_paused():
        from bench.results.errors import ResultsError
        from bench.tasks import TaskError

        verb = importlib.import_module(f"bench.cli.{arguments.verb}_verb")
    try:
        status: int = verb.command(arguments)
    except (UsageError, TaskError, ResultsError) as error:
        say(f"error: {error}")
        return 2
    return status
