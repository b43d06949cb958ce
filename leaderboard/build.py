"""Writes LEADERBOARD.md, its plots and the README's excerpt. `make leaderboard` runs it, and a test checks them."""

import re
from pathlib import Path
from string import Template

from bench.results.render.images import image
from leaderboard.parts import PLOTS, Parts

ROOT = Path(__file__).parents[1]
EXCERPT = re.compile(r"(?<=<!-- make leaderboard: start -->\n).*(?=<!-- make leaderboard: end -->)", re.DOTALL)


def generated(root: Path = ROOT) -> dict[Path, bytes]:
    """What each file should hold."""
    parts = Parts(root / "leaderboard")
    texts = parts.texts()
    template, readme = (
        path.read_text(encoding="utf-8") for path in (root / "leaderboard/template.md", root / "README.md")
    )
    excerpt = f"{texts['excerpt']}\n\n{texts['cpu_gains']}\n"
    return {
        root / "LEADERBOARD.md": Template(template).substitute(texts).encode(),
        root / "README.md": EXCERPT.sub(lambda _: excerpt, readme).encode(),
        **{root / PLOTS / f"{name}.png": image(figure.draw, "png") for name, figure in parts.plots.items()},
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        print(f"Wrote {path.relative_to(ROOT)}")
