"""A MkDocs hook that lays the site out like the repository, so that one link works in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", "CHANGELOG.md", "LEADERBOARD.md", "leaderboard/**/README.md", "benchmarks/README.md", "docs/*.md"]
LINK = re.compile(r"\]\((?!https://)([^)#]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme's files, the pages, their style sheet, and every plot or source file that a page links to."""
    pages = [path for pattern in PAGES for path in ROOT.glob(pattern)]
    linked = {(page.parent / link).resolve() for page in pages for link in LINK.findall(page.read_text("utf-8"))}
    ours = [
        File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in sorted({*pages, *ROOT.glob("docs/*.css"), *filter(Path.is_file, linked)})
    ]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *ours])
