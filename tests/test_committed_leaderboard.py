"""LEADERBOARD.md says what the committed records say, and those are what today's code would make."""

import io
import json
import re
import shlex
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import NoisyTask, call, report_json, shared_file
from matplotlib.image import imread
from pyarrow.parquet import read_schema

from bench.methods import REGISTRY
from bench.results import sources
from bench.results.report.answer import missing
from bench.results.report.scores import score_runs
from leaderboard import measure_shift
from leaderboard.build import PLOTS, ROOT, Pages
from leaderboard.collect import collect, without_machine_path
from leaderboard.shift import Shift

FOLDER = ROOT / "leaderboard"
PAGE = (ROOT / "LEADERBOARD.md").read_text(encoding="utf-8")
NEED_TWO_TEXTS = {"poe_partial", "poe_overlap", "te_model", "tie"}
NEED_AN_EXTRA_SET = {"augment", "augment_copies"}


@pytest.fixture(scope="module")
def pages():
    return Pages()


def is_current(path, content):
    if path.suffix != ".png":
        return path.read_bytes() == content
    stored, drawn = imread(path), imread(io.BytesIO(content))
    return stored.shape == drawn.shape and np.allclose(stored, drawn, atol=0.1)  # platforms smooth edges differently


def test_pages_and_plots_are_current(pages):
    files = pages.files()
    stale = [path.name for path, content in files.items() if not (path.exists() and is_current(path, content))]
    assert stale == [], "run `make leaderboard`"
    assert set((ROOT / PLOTS).iterdir()) <= set(files)


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(FOLDER, tmp_path / "leaderboard")
    for name in ("README.md", "LEADERBOARD.md", "docs/verdicts.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def swap_in_the_demo(root, seeds):
    """Gives `poe_weak` the scores of `mos` in those seeds."""
    for seed in seeds:
        ours, theirs = (
            next(root.glob(f"leaderboard/demo/records/toy-{m}-seed{seed}-*.json")) for m in ("poe_weak", "mos")
        )
        ours.write_text(json.dumps(json.loads(ours.read_text()) | {"scores": json.loads(theirs.read_text())["scores"]}))


def test_changed_record_makes_the_pages_that_show_it_stale(copy):
    swap_in_the_demo(copy, [0])
    files = Pages(copy).files()
    assert {path.name for path in files if not is_current(path, files[path])} == {"README.md", "demo_gains.png"}


def test_build_stops_at_a_sentence_that_the_records_contradict(copy):
    swap_in_the_demo(copy, range(8))
    with pytest.raises(ValueError, match="no longer support 'helps in `make demo`"):
        Pages(copy).texts()


def runs_done(command, name):
    outcome = call(*shlex.split(command), "--out", FOLDER / name, "--gpus-per-trial", 0, "--dry-run")
    return int(re.search(r"^(\d+) of \1 runs are done", outcome.out, re.MULTILINE)[1])


def test_readme_shows_the_run_that_make_demo_makes():
    (command,) = re.findall(r"^demo:.*\n\t\$\(BIN\)/bench (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert runs_done(command, "demo") == len(sources.from_folder(FOLDER / "demo").records)


def hub_snapshot(folder, revision):
    """A dry run reads no more of a model than its revision, its type and the order of its labels."""
    (snapshot := folder / revision).mkdir()
    config = {"model_type": "roberta", "architectures": ["RobertaForSequenceClassification"]}
    labels = dict(enumerate(["contradiction", "entailment", "neutral"]))
    (snapshot / "config.json").write_text(json.dumps(config | {"id2label": labels}))
    return snapshot


def from_hub(latest, _, file, revision):
    return (latest.with_name(revision) if revision else latest) / file


@pytest.mark.parametrize("name", ["toy", "cpu", "cebab", "skews", "hans"])
def test_commands_on_the_page_name_exactly_the_committed_records(name, tmp_path, monkeypatch):
    """A record's name hashes its data, settings and stages' versions, so this fails once the numbers would change."""
    monkeypatch.chdir(tmp_path)
    if name != "toy":
        (tmp_path / "data").symlink_to(shared_file("data"))
        snapshot = hub_snapshot(tmp_path, sources.from_folder(FOLDER / name).records[0].protocol.backbone_revision)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", partial(from_hub, snapshot))
    tables = PAGE.partition("## Adding to this page")[0].replace("\\\n", "")
    commands = re.findall(rf"^bench (run .* --out runs/{name})$", tables, re.MULTILINE)
    assert sum(runs_done(command, name) for command in commands) == len(sources.from_folder(FOLDER / name).records)


def test_it_covers_what_it_says(pages):
    def seeds(study, method):
        return min(cells[method].n_seeds for cells in pages.studies[study].report.summary.values())

    assert all(seeds("toy", name) == 10 for name, m in REGISTRY.items() if not (m.reads_train_groups or m.adds_rows))
    assert REGISTRY.keys() - pages.studies["cebab"].report.methods == NEED_TWO_TEXTS | NEED_AN_EXTRA_SET
    for study in ("cebab", "skews", "hans"):
        assert {seeds(study, name) for name in pages.studies[study].report.methods} == {5}
    assert all(seeds("cpu", name) >= 3 for name, method in REGISTRY.items() if method.in_paper)
    on_fever = pages.studies["cpu"].report.summary["fever", "symmetric_v1"]
    assert {on_fever[name].n_seeds for name in ("erm", "mos_argmin", "erm_balanced", "interpoll", "ensemble")} == {5}
    assert pages.studies["cpu"].report.results.tasks == ["fever", "mnli", "qqp"]


def test_every_method_far_below_erm_is_explained(pages):
    explained = set(re.findall(r"\*\*`([\w:=]+)`\*\*", PAGE.partition("## Methods far below")[2]))
    trained = [study for study in pages.studies.values() if study.report.results.trained]
    assert explained == {method for study in trained for method, *_ in study.far_below()}


def test_only_small_records_with_no_machine_path_are_committed():
    files = [path for path in FOLDER.glob("*/**/*") if path.is_file() and "__pycache__" not in path.parts]
    assert sum(path.stat().st_size for path in files) < 25e6
    assert {path.suffix for path in files} == {".json", ".parquet", ".png", ".md"}
    assert [path.name for path in files if path.suffix == ".json" and re.search(r'[ "]/\w', path.read_text())] == []
    slow_rows = list((FOLDER / "slow_rows").iterdir())
    assert {name.partition(":")[0] for path in slow_rows for name in read_schema(path).names} == {
        "id",
        "split",
        "score",
    }
    tables = [path for path in files if path.suffix == ".parquet" and path not in slow_rows]
    assert {path.name.split("-")[1] for path in tables if "hub" not in path.relative_to(FOLDER).parts} == {"erm"}
    columns = {name.partition(":")[0] for path in tables for name in read_schema(path).names}
    assert columns <= {"split", "gold", "predicted", "attribute", "block", "score"}


def test_collected_folder_gives_the_verdicts_of_the_whole_one(tmp_path):
    (task := NoisyTask(tmp_path)).run("--methods", "erm,rwg", "--seeds", 3, "--set", "epochs=1")
    whole = task.out
    collect(whole, tmp_path / "kept")
    verdicts = report_json(whole)["verdicts"]
    assert report_json(tmp_path / "kept")["verdicts"] == verdicts
    assert all(row["placebo_seeds"] for row in verdicts)


@pytest.mark.parametrize("folder", ["data", "/mnt/data", "'/home/ana/my data'"])
def test_collected_command_names_no_folder_of_the_machine(folder):
    command = "bench run --tasks cebab:skew=0.9 --data {} --seeds 5"
    assert without_machine_path(command.format(folder)) == command.format("data")


def test_tables_that_lack_predictions_say_so_and_no_gain_is_marked_without_signal(pages):
    lacking = {name: list(missing(study.report)) for name, study in pages.studies.items()}
    assert {name for name, lines in lacking.items() if lines} == {"cebab", "skews", "hans", "cpu", "toy"}
    assert all("no per-example predictions" in line for lines in lacking.values() for line in lines)
    assert not any(pages.studies[name].called("helps") for name, lines in lacking.items() if lines)
    assert "Tables 1 to 3 and the table of `toy` lack per-example predictions" in PAGE
    real = pages.studies["cpu"].report
    silent = [column for column in real.columns if real.lacks_signal(column)]
    assert ("mnli", "hans") in silent
    assert not re.search("[▲△▼]", "".join(cell for column in silent for cell in score_runs(real)[column].values()))


def test_committed_shift_is_what_the_logits_give(monkeypatch):
    monkeypatch.setattr(measure_shift, "OFFSETS", np.array([-2.0, 0.0]))
    measured = measure_shift.measure(measure_shift.Logits(shared_file("data"))).set_index(["offset", "seed"])
    committed = pd.read_csv(measure_shift.MEASURED, index_col=[0, 1])
    pd.testing.assert_frame_equal(committed.loc[measured.index], measured, atol=1e-4)


def test_gain_at_a_cost_is_read_off_the_falling_side_of_the_curve(tmp_path):
    curve = {-3.0: (70, 80), -2.0: (76, 70), -1.0: (79, 62), 0.0: (80, 60), 1.0: (76, 50)}
    rows = [(offset, seed, dev, hans + seed) for offset, (dev, hans) in curve.items() for seed in (0, 1)]
    pd.DataFrame(rows, columns=["offset", "seed", "dev", "hans"]).to_csv(tmp_path / "shift.csv")
    shift = Shift(tmp_path / "shift.csv", FOLDER / "bert_verdicts.csv")
    assert [shift.gain_at_cost(change) for change in (-4, -2.5, 0, 1)] == pytest.approx([10, 6, 0, 0])


def test_being_ahead_takes_both_intervals_and_no_correction(pages):
    fever = pages.studies["cpu"].on("symmetric_v2", "fever")
    assert (fever.called("unchecked"), fever.ahead()) == (["poe_weak", "poe_partial"], ["poe_weak"])
    assert fever["poe_partial"].net_gain_interval[0] < 0 < fever["poe_weak"].net_gain_interval[0]


def test_always_ahead_takes_both_gains_on_every_split(pages):
    skews = pages.studies["skews"]
    assert all(skews.on("test", task)["token_dropout"].net_gain > 0 for task in skews.report.results.tasks)
    assert skews.always_ahead == ["groupdro_true"]
    assert skews.called("hurts") == ["jtt", "poe_weak"]


def test_methods_that_share_a_selection_rule_are_named_together(pages):
    assert pages.studies["cebab"].protocol().count("worst-group accuracy for ") == 1
