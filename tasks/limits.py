"""How large an input may be. Each limit is checked before the work that it guards against."""

from pathlib import Path

from bench.core.errors import TaskError

MAX_EXPANDED_BYTES = 2 * 10**9
MAX_LINE_CHARACTERS = 10_000_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_WORKBOOK_CELLS = 50_000_000
MAX_NESTING = 100
MAX_CLASSES = 5000
MAX_ATTRIBUTE_VALUES = 200


def check_expanded_size(path: Path, size: int) -> None:
    if size > MAX_EXPANDED_BYTES:
        raise TaskError(
            f"{path}: the file expands to more than the limit of {MAX_EXPANDED_BYTES / 1e9:g} GB. If that is its real "
            "size, save it uncompressed as JSON Lines, CSV or TSV, which have no such limit."
        )


def check_line_lengths(path: Path, text: str) -> None:
    start = 0
    while len(text) - start > MAX_LINE_CHARACTERS:
        if (end := text.rfind("\n", start, start + MAX_LINE_CHARACTERS + 1)) < 0:
            line = text.count("\n", 0, start) + 1
            raise TaskError(
                f"{path}, line {line}: the line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                "Put each example on a line of its own."
            )
        start = end + 1


def too_deep(place: object) -> TaskError:
    return TaskError(f"{place}: values are nested deeper than the limit of {MAX_NESTING} levels. Flatten them.")


def check_nesting(place: object, value: object) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return
        level = [item for container in containers for item in container]
    raise too_deep(place)
