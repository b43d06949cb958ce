"""Makes a user's name safe as part of a file's name."""

import re


def slug(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII)[:40]
