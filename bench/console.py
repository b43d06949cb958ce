import sys


def say(message: str) -> None:
    """Everything but results goes to standard error."""
    print(message, file=sys.stderr, flush=True)
