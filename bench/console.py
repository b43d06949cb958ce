import sys


def say(message: str) -> None:
    """Everything but results goes to standard error."""
    print(message, file=sys.stderr, flush=True)


def in_bytes(size: float) -> str:
    from tqdm import tqdm  # not at the top, which `bench --help` waits for

    return tqdm.format_sizeof(size, "B")
