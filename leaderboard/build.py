"""Writes LEADERBOARD.md, its plots and the README's excerpt. `make leaderboard` runs it, and a test checks them."""

import re
from pathlib import Path
from string import Template

import pandas as pd

from bench.results.render.images import image
from leaderboard.parts import FOLDERS, PLOTS, Parts

ROOT = Path(__file__).parents[1]
COMMITTED_COLUMNS = r"^(split|gold|predicted|score:.*)$"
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


def strip_baselines(root: Path = ROOT) -> None:
    """The baseline's predictions are committed, for the placebos. The examples' ids and annotations are not ours."""
    for path in (path for name in FOLDERS for path in root.glob(f"leaderboard/{name}/records/*-erm-seed*.parquet")):
        predictions = pd.read_parquet(path)
        if (kept := predictions.filter(regex=COMMITTED_COLUMNS)).shape != predictions.shape:
            kept.to_parquet(path, index=False, compression="zstd")


if __name__ == "__main__":
    strip_baselines()
    for path, content in generated().items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        print(f"Wrote {path.relative_to(ROOT)}")
