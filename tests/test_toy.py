"""The known answers of `toy`, at its full size and over three seeds."""

from statistics import fmean

import pytest
from conftest import call, report_json

UNINFORMED = ["jtt", "poe", "poe_weak", "bias_experts", "xrm"]


@pytest.fixture(scope="module")
def accuracy(tmp_path_factory):
    out, methods = tmp_path_factory.mktemp("toy"), ",".join(["erm", "poe_partial", *UNINFORMED])
    assert call("run", "--methods", methods, "--trials", 0, "--local", "--set", "threads=1", "--out", out).status == 0
    rows = report_json(out)["scores"]
    return lambda method, split: [row["accuracy"] for row in rows if (row["method"], row["split"]) == (method, split)]


def test_erm_takes_the_shortcut(accuracy):
    assert min(accuracy("erm", "dev")) >= 90
    assert max(accuracy("erm", "flipped")) <= 50


def test_product_with_a_model_of_the_cue_removes_it(accuracy):
    assert fmean(accuracy("poe_partial", "flipped")) >= 85


def test_four_methods_that_are_not_told_the_shortcut_help(accuracy):
    """Not each of them: for most, whether a seed escapes the cue is a toss-up."""
    gains = {method: fmean(accuracy(method, "flipped")) - fmean(accuracy("erm", "flipped")) for method in UNINFORMED}
    helping = [method for method, gain in gains.items() if gain >= 20 and fmean(accuracy(method, "dev")) >= 85]
    assert len(helping) >= 4, gains
