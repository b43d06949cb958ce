"""Writes LEADERBOARD.md, its plots, and the marked parts of other pages. `make leaderboard` runs it."""

import os
import re
from pathlib import Path, PurePath
from typing import Any

import jinja2
import pandas as pd

from bench.core.console import joined
from bench.results.report.document import Figure, Link, image
from bench.results.report.text import render_block
from bench.results.report.wording import interval, signed
from leaderboard import paper
from leaderboard.reproduce import as_markdown
from leaderboard.shift import Shift
from leaderboard.study import Study, far_below

ROOT = Path(__file__).parents[1]
PLOTS = PurePath("leaderboard/plots")
PAGES_WITH_MARKED_PARTS = ("README.md", "docs/verdicts.md")
MARKED_PART = re.compile(r"(<!-- make leaderboard: (\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)


class Pages:
    """Fills the templates from what is committed under `root`, and keeps the plots that they place."""

    def __init__(self, root: Path = ROOT) -> None:
        self.root, folder = root, root / "leaderboard"
        self.plots: dict[Path, Figure] = {}
        self.studies = {path.parent.name: Study(path.parent) for path in sorted(folder.glob("*/manifest.json"))}
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(folder / "templates"),
            undefined=jinja2.StrictUndefined,
            keep_trailing_newline=True,
        )
        self._templates.filters |= {"signed": signed, "interval": interval, "names": _names, "score": "{:.1f}".format}
        self._templates.globals |= {
            **self.studies,
            "shift": Shift(folder / "bert_shift.csv", folder / "bert_verdicts.csv"),
            "paper": paper,
            "reproduced": as_markdown(pd.read_csv(folder / "reproduced.csv")),
        }
        self._templates.globals |= {"claim": _claim, "far_below": far_below}

    def texts(self) -> dict[Path, str]:
        page = self.root / "LEADERBOARD.md"
        marked = [self.root / name for name in PAGES_WITH_MARKED_PARTS]
        return {page: self._fill("page", page), **{path: self._with_marked_parts(path) for path in marked}}

    def files(self) -> dict[Path, bytes]:
        """What each generated file should hold."""
        texts = {path: text.encode() for path, text in self.texts().items()}
        return texts | {path: image(figure.draw, "png") for path, figure in self.plots.items()}

    def _with_marked_parts(self, page: Path) -> str:
        return MARKED_PART.sub(lambda part: part[1] + self._fill(part[2], page), page.read_text(encoding="utf-8"))

    def _fill(self, template: str, page: Path) -> str:
        def plot(name: str, figure: Figure) -> str:
            self.plots[path := self.root / PLOTS / f"{name}.png"] = figure
            link = Link(figure.name, PurePath(os.path.relpath(path, page.parent)))
            return f"{render_block(link)}\n\n*{figure.caption}*"

        return self._templates.get_template(f"{template}.md").render(plot=plot)


def _names(methods: list[str]) -> str:
    return joined([f"`{method}`" for method in methods]) or "none"


def _claim(words: str, holds: Any) -> str:
    """Words that state a result with no figure in them. The build stops if the records no longer bear them out."""
    if not holds:
        raise ValueError(f"the records no longer support {words!r}. Rewrite that sentence in leaderboard/templates.")
    return words


if __name__ == "__main__":
    for path, content in Pages().files().items():
        path.write_bytes(content)
        print(f"Wrote {path.relative_to(ROOT)}")
