"""Finds many files of predictions by one pattern, such as out/{method}/seed{seed}/{split}.npy."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.core.errors import UsageError

FIELD = re.compile(r"(\{\w*\}|\*)")
MATCHES = {"{method}": r"[^/]+?", "{seed}": r"\d{1,9}", "{split}": r"[^/]+?"}

Files = dict[str | None, Path]
"""Those of one seed, by split. None stands for a file that holds every split, or whose split an option names."""


def is_pattern(source: object) -> bool:
    return isinstance(source, Path) and bool(FIELD.search(str(source))) and not source.exists()


def files_by_seed(
    pattern: Path, splits: Sequence[str], warn: Callable[[str], None]
) -> dict[tuple[str | None, int | None], Files]:
    """By method and seed, each of which is None if the pattern lacks it."""
    parts = FIELD.split(pattern.as_posix())
    if strange := [part for part in parts[1::2] if part not in (*MATCHES, "*")]:
        raise UsageError(f"{pattern}: a pattern cannot hold {strange[0]}. Use {', '.join(MATCHES)} or *.")
    # A method and a split may both hold the mark between them, so the splits' own names are tried first.
    known = "(?i:{})".format("|".join(map(re.escape, splits)))
    readings = [_expression(parts, MATCHES | {"{split}": known}), _expression(parts, MATCHES)]
    wild = "".join("*" if place % 2 else glob.escape(part) for place, part in enumerate(parts))
    found: dict[tuple[str | None, int | None], Files] = defaultdict(dict)
    for path in sorted(filter(Path.is_file, map(Path, glob.glob(wild)))):  # noqa: PTH207
        if not (match := next(filter(None, (reading.fullmatch(path.as_posix()) for reading in readings)), None)):
            warn(f"{path} does not fit the pattern, and is left out.")
        elif (split := match.groupdict().get("split")) and split.casefold() == "train":
            warn(f"{path} is left out, as train is not scored.")
        else:
            method, seed = match.groupdict().get("method"), match.groupdict().get("seed")
            files = found[method, None if seed is None else int(seed)]
            if (other := files.setdefault(split and split.casefold(), path)) != path:
                raise UsageError(
                    f"{other} and {path} would be the same method, seed and split. Put {', '.join(MATCHES)} where "
                    "their names differ."
                )
    if not found:
        raise UsageError(f"no file fits the pattern {pattern}. Check it, and put it in quotes for the shell.")
    return dict(sorted(found.items()))


def _expression(parts: Sequence[str], matches: dict[str, str]) -> re.Pattern[str]:
    pieces = []
    for place, part in enumerate(parts):
        if place % 2 == 0 or part == "*":
            pieces.append("[^/]*" if place % 2 else re.escape(part))
        else:
            pieces.append(f"(?P={part[1:-1]})" if part in parts[1:place:2] else f"(?P<{part[1:-1]}>{matches[part]})")
    return re.compile("".join(pieces))
