import re
import runpy
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_methods_page_is_current():
    generated = runpy.run_path(str(DOCS / "generate_methods.py"))["page"]()
    assert (DOCS / "methods.md").read_text(encoding="utf-8") == generated, "run `make docs`"


def test_estimator_example_solves_xor(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "estimators.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(example, {})
    assert float(capsys.readouterr().out.split()[0]) > 0.95
