"""The files that each command writes anew at the top of a run folder. One that a user wrote or edited is left alone."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from bench.atomic import write_atomically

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
