"""Verdicts as a user gets them: from outside predictions with class scores, in every format, and from old folders."""

import json
import re
import shutil
import subprocess
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from conftest import SmallTask, call, predictions_of, records_in, report_json
from scipy import special

from bench import api
from bench.results.report import charts

ROWS, SEEDS = 400, 4
LOGITS = ["logit:no", "logit:yes"]
NEW_FIELDS = ("balanced_accuracy", "macro_f1", "auroc", "gold", "label_of_class", "labels")


class Outside:
    """`hard` is mostly `no`, where a shortcut says `yes`. On `noise` no model tells the labels apart."""

    def __init__(self, folder):
        self.folder, self.file, self.out = folder, folder / "task.toml", folder / "out"
        shares = {"train": 0.5, "dev": 0.5, "hard": 0.25, "noise": 0.25}
        self.gold = {split: np.arange(ROWS) < share * ROWS for split, share in shares.items()}
        for split, gold in self.gold.items():
            rows = {"text": [f"{split} {row}" for row in range(ROWS)], "label": np.where(gold, "yes", "no")}
            pd.DataFrame(rows).to_csv(folder / f"{split}.csv", index=False)
        self.file.write_text(
            'name = "mine"\ntext = "text"\nlabel = "label"\ntrain = "train.csv"\ndev = "dev.csv"\n'
            '[ood.hard]\npath = "hard.csv"\n[ood.noise]\npath = "noise.csv"\n'
        )

    def logits(self, seed, everywhere=0.0, on_hard=0.0):
        random = np.random.default_rng(seed)
        signs = {split: 2 * gold - 1 for split, gold in self.gold.items()}
        margins = {
            "dev": 2 * signs["dev"] + random.normal(size=ROWS),
            "hard": signs["hard"] + 2 + on_hard + random.normal(size=ROWS),
            "noise": np.resize(random.normal(2, 1, 50), ROWS),
        }
        parts = [
            pd.DataFrame({"split": split, "id": range(ROWS), "logit:no": 0.0, "logit:yes": margin + everywhere})
            for split, margin in margins.items()
        ]
        return pd.concat(parts, ignore_index=True)

    def score(self, rows, method, *options, out=None, **saving):
        rows.to_csv(self.folder / "given.csv", index=False, **saving)
        return call("score", out or self.out, self.folder / "given.csv", "--method", method, *options)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    task = Outside(tmp_path_factory.mktemp("outside"))
    changes = {"erm": (0, 0), "shifted": (-3, 0), "mended": (0, -1.2), "worse": (0, 3)}
    for method, change in changes.items():
        for seed in range(SEEDS):
            first = [] if task.out.exists() else ["--tasks", task.file]
            outcome = task.score(task.logits(seed, *change), method, "--seed", seed, *first)
            assert (outcome.status, outcome.err) == (0, "")
    return task


@pytest.fixture
def copy(task, tmp_path):
    return shutil.copytree(task.out, tmp_path / "copy")


def verdicts_of(*arguments, split="hard"):
    found = report_json(*arguments, "--sections", "verdicts")["verdicts"]
    return {row["method"]: row["verdict"] for row in found if row["split"] == split}


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "macro_f1"])
def test_shift_is_a_placebo_under_every_metric(task, metric):
    report = report_json(task.out, "--metric", metric)
    found = {row["method"]: row for row in report["verdicts"] if row["split"] == "hard"}
    assert {name: row["verdict"] for name, row in found.items()} == {
        "shifted": "placebo",
        "mended": "helps",
        "worse": "hurts",
    }
    scores = pd.DataFrame(report["scores"]).query("split == 'hard'").groupby("method")[metric].mean()
    assert (found["mended"]["gain"], found["mended"]["metric"]) == (
        pytest.approx(scores["mended"] - scores["erm"]),
        metric,
    )
    assert found["shifted"]["net_gain"] == pytest.approx(0, abs=0.5)


def test_split_without_signal_is_marked_and_leaves_averages_and_ranks(task):
    report = report_json(task.out)
    assert [(row["split"], row["signal"], row["constant_accuracy"]) for row in report["splits"]] == [
        ("dev", True, 50),
        ("hard", True, 75),
        ("noise", False, 75),
    ]
    assert set(verdicts_of(task.out, split="noise").values()) == {"no signal"}
    gains = {row["method"]: row["gain"] for row in report["verdicts"] if row["split"] == "hard"}
    assert {row["method"]: row["ood_gain"] for row in report["overall"][1:]} == pytest.approx(gains)
    assert (report["overall"][1]["method"], report["overall"][1]["rank"]) == ("mended", 1)
    by_accuracy = report_json(task.out, "--rank-by", "accuracy")["overall"]
    assert [row["method"] for row in by_accuracy] == ["erm", "shifted", "mended", "worse"]
    (shifted,) = (row for row in report["tests"] if (row["method"], row["split"]) == ("shifted", "noise"))
    assert shifted["diff"] > 20 and shifted["p_holm"] < 0.05
    text = call("report", task.out, "--sections", "leaderboard").out
    cells = next(line for line in text.splitlines() if line.startswith("| shifted")).split("|")[2:5]
    assert [re.sub(r"[^▲△▼]", "", cell) for cell in cells] == ["▼", "△", ""]
    assert "mine noise (no signal)" in text


def test_hidden_row_gives_a_split_signal_unless_it_is_at_chance_on_dev(task, copy):
    rows = task.logits(0)
    rows.loc[rows["split"] == "noise", "logit:yes"] = np.where(task.gold["noise"], -1, 1)  # backwards counts too
    task.score(rows, "seer", out=copy)
    assert verdicts_of(copy, "--methods", "shifted", split="noise") == {"shifted": "placebo"}
    task.score(rows.assign(**{"logit:yes": 1}), "seer", "--split", "dev", "--replace", out=copy)
    assert verdicts_of(copy, "--methods", "shifted", split="noise") == {"shifted": "no signal"}


def test_shared_folder_needs_the_predictions_of_the_baseline_only(task, copy):
    for name in ("examples", "texts"):
        shutil.rmtree(copy / name)
    for path in set(copy.glob("records/*.parquet")) - set(copy.glob("records/mine-erm-*")):
        path.unlink()
    assert all(report_json(copy)[key] == report_json(task.out)[key] for key in ("verdicts", "splits", "scores"))
    for path in copy.glob("records/*.parquet"):
        path.unlink()
    assert verdicts_of(copy) == {"shifted": "unchecked", "mended": "unchecked", "worse": "hurts"}
    assert "erm has no class scores" in report_json(copy)["answer"]["missing"][0]


def test_method_without_dev_is_unchecked_and_not_ranked_beside_checked_ones(task, copy):
    for seed in range(SEEDS):
        task.score(task.logits(seed, -3), "bare", "--seed", seed, "--split", "hard", out=copy)
    report = report_json(copy)
    assert (verdicts_of(copy)["bare"], report["overall"][-1]["method"], report["overall"][-1]["rank"]) == (
        "unchecked",
        "bare",
        None,
    )
    assert "bare lacks a placebo, as it has no predictions on dev" in report["answer"]["missing"][0]


def as_released(folder):
    for path in folder.glob("records/*.json"):
        record = json.loads(path.read_text())
        for score in record["scores"].values():
            for name in NEW_FIELDS:
                del score[name]
        path.write_text(json.dumps(record))
    return folder


def test_released_folder_gets_all_from_its_predictions_and_what_two_labels_allow_without(full_run, tmp_path):
    folder, expected = as_released(shutil.copytree(full_run.out, tmp_path / "old")), report_json(full_run.out)
    assert report_json(folder) == expected
    shutil.rmtree(folder / "examples")
    assert report_json(folder)["verdicts"] == expected["verdicts"]
    for path in folder.glob("records/*.parquet"):
        path.unlink()
    assert report_json(folder)["scores"] == [row | {"auroc": None} for row in expected["scores"]]


def test_metric_that_cannot_be_had_says_how_to_get_it(every_method, tmp_path):
    folder = as_released(
        shutil.copytree(every_method.out, tmp_path / "old", ignore=shutil.ignore_patterns("*.parquet", "stages"))
    )
    outcome = call("report", folder, "--metric", "macro_f1")
    assert (outcome.status, "has no macro-F1" in outcome.err, "records/*.parquet" in outcome.err) == (2, True, True)


def test_table_of_seeds_reads_back_with_its_measures(task, tmp_path):
    call("report", task.out, "--format", "csv", "--sections", "seeds", "--output", tmp_path / "seeds.csv")
    ours, theirs = (report_json(source, "--metric", "macro_f1") for source in (tmp_path / "seeds.csv", task.out))
    assert (ours["tests"], [row["signal"] for row in ours["splits"]]) == (theirs["tests"], [True, True, False])


def probabilities(rows):
    return rows.drop(columns=LOGITS).join(
        pd.DataFrame(special.softmax(rows[LOGITS], 1), columns=["score:no", "score:yes"])
    )


@pytest.mark.parametrize(
    ("change", "saving"),
    [
        (probabilities, {}),
        (lambda rows: rows.assign(predicted=np.where(rows["logit:yes"] > 0, "yes", "no")), {}),
        (lambda rows: rows.assign(label=np.where(rows["logit:yes"] > 0, "yes", "no")), {}),
        (lambda rows: rows.rename(columns={"logit:yes": "Logit: YES"}).iloc[::-1, ::-1], {"sep": ";", "decimal": ","}),
    ],
    ids=["probabilities", "with predicted", "with another label column", "from a spreadsheet"],
)
def test_class_scores_as_people_save_them(task, copy, change, saving):
    assert task.score(change(task.logits(0)), "again", out=copy, **saving).err == ""
    records = records_in(copy)
    assert records["again", 0].scores == records["erm", 0].scores


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="logit:no"), "but no 'logit:no'"),
        (lambda rows: rows.drop(columns=LOGITS), "no column 'predicted', and no class scores"),
        (lambda rows: rows.assign(**{"logit:no": rows["logit:no"].mask(rows.index == 3)}), "line 5: logit:no is ''"),
        (lambda rows: rows.assign(**{"logit:no": np.inf}), "line 2: logit:no is 'inf'"),
        (lambda rows: rows.rename(columns=lambda name: name.replace("logit", "score")), "probability from 0 to 1"),
        (
            lambda rows: probabilities(rows).assign(**{"score:no": 0, "score:yes": 0}),
            "every class has the probability 0",
        ),
    ],
)
def test_faulty_class_scores_leave_no_folder(task, tmp_path, change, message):
    outcome = task.score(change(task.logits(0)), "m", "--tasks", task.file, out=tmp_path / "new")
    assert (outcome.status, message in outcome.err, (tmp_path / "new").exists()) == (2, True, False)


def test_predicted_prevails_with_a_warning_over_scores_that_disagree_or_are_faulty(task, copy):
    rows = task.logits(0).assign(predicted="no")
    for given, warning in ((rows, "not the class with the highest score"), (rows.drop(columns="logit:no"), "no AUROC")):
        outcome = task.score(given, "constant", "--split", "hard", "--replace", out=copy)
        assert ("75.00%" in outcome.out, warning in outcome.err) == (True, True)


def test_classes_that_differ_by_a_sign_have_their_own_columns(tmp_path):
    task = Outside(tmp_path)
    for path in tmp_path.glob("*.csv"):
        path.write_text(path.read_text().replace(",yes", ",1").replace(",no\n", ",-1\n"))
    rows = task.logits(0, -100).rename(columns={"logit:yes": "logit:1", "logit:no": "logit:-1"})
    assert "75.00%" in task.score(rows, "m", "--tasks", task.file, "--split", "hard").out


def test_new_folder_needs_a_task_and_an_old_one_keeps_its_examples(task, copy, tmp_path):
    assert "--tasks" in task.score(task.logits(0), "m", out=tmp_path / "new").err
    other = Outside(tmp_path)
    (tmp_path / "hard.csv").write_text((tmp_path / "hard.csv").read_text().replace("hard 7,", "changed,"))
    outcome = other.score(other.logits(0), "m", "--tasks", other.file, out=copy)
    assert (outcome.status, "other hard examples" in outcome.err) == (2, True)


def test_run_joins_a_folder_that_predictions_started_and_the_reverse(full_run, tmp_path):
    small, rows = SmallTask(tmp_path), predictions_of(full_run.out, records_in(full_run.out)["mos", 0])
    rows.to_csv(tmp_path / "mos.csv", index=False)
    api.score(small.out, tmp_path / "mos.csv", method="before", tasks=small.file)
    small.run("--set", "max_train=100")
    api.score(small.out, tmp_path / "mos.csv", method="after", tasks=small.file)
    found = api.report(small.out, section="verdicts", baseline="before").set_index("method")
    assert (set(found.index), found.loc["after", "net_gain"]) == ({"after", "erm"}, 0)


@pytest.mark.parametrize("kind", ["markdown", "latex", "html", "json"])
def test_every_format_says_the_answer_before_any_table(task, kind):
    text = call("report", task.out, "--format", kind).out
    opening = re.split(r"\n\| |\\begin\{tabular\}|<table|\"verdicts\"", text)[0]
    for words in (
        "Accuracy in percent against erm, 4 seeds",
        "mended helps on hard",
        "half the gain of shifted on hard",
    ):
        assert words in opening
    assert "noise has no signal" in opening
    if kind == "html":
        assert text.split("<details>")[0].count("<table") == 1 < text.count("<details>") == text.count("</details>")


def test_terminal_gets_one_coloured_screen_unless_a_format_is_named(every_method, task, monkeypatch):
    def in_terminal(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(
                "conftest.io.StringIO", type("Terminal", (sys.modules["io"].StringIO,), {"isatty": lambda _: True})
            )
            return call("report", *arguments).out

    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    lines = re.sub(r"\x1b\[[\d;]*m", "", in_terminal(every_method.out)).splitlines()
    assert (len(lines) <= 32, max(map(len, lines)) <= 100, "|" in "".join(lines)) == (True, True, False)
    assert re.search(r"\x1b\[1;32m[\d.]+ helps", in_terminal(task.out))
    assert in_terminal(task.out, "--format", "markdown") == call("report", task.out).out


def test_fragment_is_one_table_whose_bold_winner_is_no_placebo(task):
    text = call("report", task.out, "--format", "latex", "--fragment").out
    assert (text.count(r"\begin{tabular}"), r"\caption{" in text, r"\label{tab:" in text) == (1, True, True)
    assert r"\documentclass" not in text
    rows = {line.split(" & ")[0]: line.split(" & ")[1:4] for line in text.splitlines() if " & " in line}
    bold = {name: [cell.startswith(r"\textbf") for cell in rows[name]] for name in ("mended", "shifted")}
    assert bold == {"mended": [True, True, False], "shifted": [False, False, False]}
    assert call("report", task.out, "--fragment").status == 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_fragment_of_every_method_fits_an_acl_page(every_method, tmp_path):
    call("report", every_method.out, "--format", "latex", "--fragment", "--output", tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[11pt,twocolumn]{article}\usepackage[a4paper,margin=2.5cm]{geometry}"
        r"\usepackage{amssymb,booktabs,graphicx}\begin{document}Text.\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert not re.search("Overfull|Float too large", (tmp_path / "paper.log").read_text(errors="replace"))


def test_slices_give_each_seed(task):
    (row,) = (
        r for r in report_json(task.out)["slices"] if (r["method"], r["split"], r["label"]) == ("erm", "hard", "no")
    )
    wrong = [task.logits(seed).query("split == 'hard'")["logit:yes"][~task.gold["hard"]] > 0 for seed in range(SEEDS)]
    assert row["by_seed"] == pytest.approx({str(seed): 100 - 100 * errors.mean() for seed, errors in enumerate(wrong)})
    assert f"0: {row['by_seed']['0']:.1f}; 1: " in call("report", task.out, "--sections", "slices").out


def test_no_two_label_lines_of_a_crowded_plot_cross():
    places = np.random.default_rng(0).normal(size=(40, 2)).tolist()
    points = [charts.Point(str(name), *place, False, False, True) for name, place in enumerate(places)]
    (axes,) = charts.scatter(points, "x", "y").axes
    lines = axes.collections[0].get_segments()

    def separates(line, other):
        return np.prod([np.linalg.det([line[1] - line[0], end - line[0]]) for end in other]) < 0

    assert (len(lines), any(separates(a, b) and separates(b, a) for a, b in combinations(lines, 2))) == (40, False)
