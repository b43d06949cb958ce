"""`leaderboard.md` and `tuning.json`, which each command writes anew. One that a user has edited is left alone."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from bench.core.atomic import write_atomically
from bench.core.errors import ResultsError
from bench.results.records import Protocol, Record, Stored, Trial

LEADERBOARD, TUNING_FILE = "leaderboard.md", "tuning.json"
CHECKSUMS = ".generated.json"
"""Says what we last wrote. A run folder without it is from a release that kept none."""
FALLBACK = "bench-"
OPENINGS = {LEADERBOARD: b"# Leaderboard\n\n", TUNING_FILE: b'{\n "version": 1,\n "protocol": {\n  "profile": '}
MARKS = {LEADERBOARD: b"\n- **Seeds:** ", TUNING_FILE: b'\n "searches": [\n'}


def start_checksums(root: Path) -> None:
    """For a new run folder, in which any such file is therefore the user's."""
    if not (root / CHECKSUMS).exists():
        _save(root, {})


def write_generated(root: Path, name: str, content: bytes | None, warn: Callable[[str], None]) -> Path | None:
    """Returns where the file is. With no `content`, our file is removed."""
    checksums = _read(root)
    for path in (root / name, root / (FALLBACK + name)):
        found = _checksum(path.read_bytes()) if path.is_file() else None
        ours = [*checksums.get(path.name, []), *([_checksum(content)] if content else [])]
        if path.is_symlink() or (path.exists() and found not in ours):
            continue
        if content is None:
            path.unlink(missing_ok=True)
            return None
        # Both are listed, so that the file is ours whichever is there after a crash.
        _save(root, checksums | {path.name: sorted({_checksum(content), *filter(None, [found])})})
        write_atomically(path, content)
        if path.name != name:
            warn(f"{root / name} is your own file, or has your edits, so it stays. Ours is {path}.")
        return path
    if content:
        warn(f"{root / name} and {path} are your own files, or have your edits, so neither is written.")
    return None


def _checksum(content: bytes) -> str:
    """Line endings do not count, as git may have changed them."""
    return hashlib.sha256(b"\n".join(content.splitlines())).hexdigest()


def _read(root: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads((root / CHECKSUMS).read_bytes())["files"])
    except FileNotFoundError:
        found = {name: (root / name).read_bytes() for name in OPENINGS if (root / name).is_file()}
        return {name: [_checksum(content)] for name, content in found.items() if _has_our_form(name, content)}
    except (ValueError, KeyError, TypeError):
        return {}


def _has_our_form(name: str, content: bytes) -> bool:
    content = content.replace(b"\r\n", b"\n")
    return content.startswith(OPENINGS[name]) and MARKS[name] in content


def _save(root: Path, checksums: dict[str, list[str]]) -> None:
    write_atomically(root / CHECKSUMS, json.dumps({"version": 1, "files": checksums}, indent=1).encode())


class SearchResult(Stored):
    task: str
    method: str
    config: dict[str, Any]
    rule: str = ""
    budget: int | None = None
    trials: list[Trial] = []


class Searches(Stored):
    version: Literal[1] = 1
    protocol: Protocol | None = None
    searches: list[SearchResult]


def searches_file(records: Iterable[Record]) -> bytes:
    by_search = {(record.task, record.selection.method): record for record in records}
    searches = [
        SearchResult(
            task=task,
            config=record.config,
            **record.selection.model_dump(include={"method", "rule", "budget", "trials"}),
        )
        for (task, _), record in sorted(by_search.items())
    ]
    document = Searches(protocol=next(iter(by_search.values())).protocol, searches=searches)
    return (document.model_dump_json(indent=1) + "\n").encode()


def read_searches(path: Path) -> Searches:
    remedy = f"Name the {TUNING_FILE} of a run folder, or a file of the same form."
    try:
        return Searches.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise ResultsError(f"cannot read {path} ({error}). {remedy}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"{part}: " for part in problem["loc"])
        raise ResultsError(f"{path}: {place}{problem['msg']}. {remedy}") from error
