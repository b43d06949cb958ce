"""The verdicts on six real fine-tunings of BERT-base (Zhou et al., 2020), through `bench score` and `bench report`."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import call, report_json, shared_file

from bench.tasks import builtin_tasks, load_task

CLASSES = ["entailment", "neutral", "contradiction"]
SEEDS = 6


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    data, scratch = shared_file("data"), tmp_path_factory.mktemp("bert")
    scored = load_task(builtin_tasks()["mnli"], data).scored
    ids = np.concatenate([split.details["id"] for split in scored])
    pairs = [pair for split in scored for pair in split.texts.to_numpy().tolist()]
    words = ([set(re.findall(r"\w+", text.lower())) for text in pair] for pair in pairs)
    full_overlap = np.array([hypothesis <= premise for premise, hypothesis in words])

    def score(method, seed, logits_of, taken=0, *options):
        logits = pd.read_parquet(data / f"bert_logits/seed_{logits_of}.parquet")
        logits = logits.assign(id=ids, entailment=logits["entailment"].astype(float) - taken)
        logits.rename(columns={name: f"logit:{name}" for name in CLASSES}).to_parquet(scratch / "logits.parquet")
        outcome = call(
            "score", scratch / "out", scratch / "logits.parquet", "--method", method, "--seed", seed, *options
        )
        assert outcome.status == 0, outcome.err

    score("one_other_seed", 0, 1, 2, "--tasks", "mnli", "--data", data)
    score("one_blanket", 0, 0, 2)
    score("one_targeted", 0, 0, 2 * full_overlap)
    for seed in range(SEEDS):
        score("bert", seed, seed)
        score("blanket", seed, (seed + 1) % SEEDS, 2)
        score("same_blanket", seed, seed, 2)
        score("targeted", seed, seed, 2 * full_overlap)
    return scratch / "out"


@pytest.fixture(scope="module")
def report(folder):
    return report_json(folder, "--baseline", "bert", "--sections", "verdicts")


def first_seed(report, method, measure="accuracy"):
    return [row[measure] for row in report["scores"] if (row["method"], row["seed"]) == (method, 0)]


def test_baseline_has_its_known_measures(report):
    assert first_seed(report, "bert") == pytest.approx([84.850, 60.550], abs=5e-4)
    assert first_seed(report, "bert", "auroc") == pytest.approx([96.837, 84.188], abs=5e-4)
    assert [(row["signal"], round(row["constant_accuracy"], 1)) for row in report["splits"]] == [
        (True, 35.4),
        (True, 50),
    ]


@pytest.mark.parametrize(
    ("method", "dev", "hans", "placebo"),
    [
        ("one_other_seed", 80.815, 70.530, 69.380),
        ("one_blanket", 81.100, 69.343, 69.343),
        ("one_targeted", 84.870, 69.343, 60.617),
    ],
)
def test_placebo_has_its_known_accuracy(report, method, dev, hans, placebo):
    (verdict,) = (row for row in report["verdicts"] if row["method"] == method)
    assert first_seed(report, method) == pytest.approx([dev, hans], abs=5e-4)
    assert (60.55 + verdict["placebo_gain"], verdict["net_gain"]) == pytest.approx((placebo, hans - placebo), abs=1e-3)


def test_blanket_shift_is_a_placebo_and_the_shift_on_full_overlap_helps(folder):
    options = ["--baseline", "bert", "--methods", "blanket,same_blanket,targeted", "--sections", "verdicts"]
    report = report_json(folder, *options)
    found = {row["method"]: row["verdict"] for row in report["verdicts"]}
    assert found == {"blanket": "placebo", "same_blanket": "placebo", "targeted": "helps"}
    assert [row["method"] for row in report["overall"] if row["rank"] == 1] == ["targeted"]
    text = call("report", folder, *options).out
    assert "**mnli:** targeted helps on hans" in text
    assert "argmax, then merge" in text and "neutral and contradiction count as non-entailment" in text
