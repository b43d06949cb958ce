"""Names and writes files safely."""

import re
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def slug(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII)[:40]
