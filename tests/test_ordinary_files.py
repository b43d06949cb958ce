"""Files as people really have them: other formats, stray labels, limits, and names that could steer a terminal."""

import gzip
import io
import json
import sys

import pandas as pd
import pytest
from conftest import NoisyTask, call, records_in, report_json

from bench import api
from bench.tasks import TaskError, load_task, read_table

WANTED = {"text": ["text"], "label": ["label"]}
ROWS = pd.DataFrame({"text": ['say "hi"', "a\ttab", "two\nlines", "café"], "label": ["1", "0", "1", "0"]})


def workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as writer:
        for name, rows in sheets.items():
            rows.to_excel(writer, sheet_name=name, index=False, startrow=2)
            writer.sheets[name]["A1"] = "A title"
    return content.getvalue()


def read(folder, name, content, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(folder / name, WANTED, **options).cells


R_ROWS = ['"say \\"hi\\""\t1', '"a\ttab"\t0', '"two\nlines"\t1', '"café"\t0']
SAVED_AS = {
    "array.json": lambda: ROWS.to_json(orient="records", indent=1),
    "lines.json": lambda: ROWS.to_json(orient="records", lines=True),
    "lines.ndjson": lambda: ROWS.to_json(orient="records", lines=True),
    "book.xlsx": lambda: workbook(Notes=pd.DataFrame({"a": [1]}), Data=ROWS.astype({"label": int})),
    "pandas.tsv": lambda: ROWS.to_csv(sep="\t"),
    "pandas_quoting_all.tsv": lambda: ROWS.to_csv(sep="\t", index=False, quoting=1),
    "r.tsv": lambda: "\n".join(['"text"\t"label"', *R_ROWS]),
    "r_with_row_names.tsv": lambda: "\n".join(
        ['"text"\t"label"', *(f'"{n}"\t{row}' for n, row in enumerate(R_ROWS, 1))]
    ),
    "joined.csv": lambda: ROWS[:2].to_csv(index=False) + "\ufeff" + ROWS[2:].to_csv(index=False),
    "indexed.parquet": lambda: ROWS.set_index("text").to_parquet(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    assert read(tmp_path, name, SAVED_AS[name]()).to_numpy().tolist() == ROWS.to_numpy().tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", lambda: "text,label\na,1,\nb,0,\n", "line 2: .* trailing comma"),
        ("a.csv", lambda: "text,label\ncafé,0\n".encode("cp1252"), "line 2: .*`encoding`"),
        ("a.json", ROWS.to_json, 'orient="records"'),
        ("a.json", lambda: '[{"text": "a", "label": 1},\n 3]', "row 2: not a JSON object"),
        ("a.jsonl", lambda: '{"text": "a", "label": 1}\n{"text": "a \\ud83d", "label": 1}', "line 2: .*surrogate pair"),
        ("a.jsonl", lambda: '{"text": "a", "label": 1, "x": ' + "[" * 100_000, "line 1: .*limit of 100 levels"),
        ("a.json", lambda: '[{"text": "a", "label": 1, "x": ' + "[" * 200 + "]" * 200 + "}]", "limit of 100 levels"),
        ("a.csv", lambda: "text,label\n" + "," * 10_000_001, "line 2: .*limit of 10,000,000"),
        ("a.xlsx", lambda: workbook(One=ROWS, Two=ROWS), "'One' and 'Two' could each be"),
        ("a.xlsx", lambda: workbook(One=ROWS.rename(columns={"label": "y"})), "row 3: no column 'label'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_name_their_cause(tmp_path, name, content, message):
    with pytest.raises(TaskError, match=message):
        read(tmp_path, name, content())


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx", "a.parquet"])
def test_file_that_expands_beyond_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("bench.tasks.limits.MAX_EXPANDED_BYTES", 50_000)
    rows = pd.DataFrame({"text": [f"{row} {'a' * 999}" for row in range(100)], "label": "x"})
    content = {"gz": gzip.compress(rows.to_csv().encode()), "xlsx": workbook(A=rows), "parquet": rows.to_parquet()}
    with pytest.raises(TaskError, match="expands to more than the limit"):
        read(tmp_path, name, content[name.rpartition(".")[2]])


def test_workbook_without_its_reader_says_what_to_install(tmp_path, monkeypatch):
    content = workbook(A=ROWS)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(TaskError, match="pip install openpyxl"):
        read(tmp_path, "a.xlsx", content)


@pytest.fixture
def own(tmp_path):
    def write(labels, extra="", ood=None, encoding="utf-8"):
        for name, own in {"rows": labels, "ood": ood or labels}.items():
            rows = pd.DataFrame({"text": [f"café {name} {row}" for row in range(len(own))], "label": own})
            rows.to_csv(tmp_path / f"{name}.csv", index=False, encoding=encoding)
        (tmp_path / "own.toml").write_text(f'name = "own"\ntext = "text"\nlabel = "label"\ntrain = "rows.csv"\n{extra}')
        return load_task(tmp_path / "own.toml")

    return write


USUAL = ["same", "different"] * 120


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_key(own, encoding):
    assert own(USUAL, f'encoding = "{encoding}"', encoding=encoding).train.digest == own(USUAL).train.digest


@pytest.mark.parametrize(
    ("labels", "extra", "message"),
    [
        ([*USUAL, "NaN"], "", "line 242: the label 'NaN' looks like a missing value"),
        ([*USUAL, "#N/A"], "", "line 242: the label '#N/A' looks like a missing value"),
        ([*USUAL, "same."], "", "line 242: the label 'same.' looks like a mistyped 'same'"),
        ([row % 26 / 5 for row in range(240)], "", "26 different values, .* look like scores"),
        ([""] * 10, "", "'label' is empty in every row"),
        ([""] * 10, 'labels = ["a", "b"]', "'label' is empty in every row"),
        (USUAL, 'encoding = "klingon"', "no text encoding"),
        (USUAL, "phrases = " + "[" * 5000, "limit of 100 levels"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_labels_that_are_no_classes_are_refused(own, labels, extra, message):
    with pytest.raises(TaskError, match=message):
        own(labels, extra)


def test_class_that_is_very_rare_or_missing_from_dev_is_named_and_real_ones_are_kept(own):
    rare, absent = own([*USUAL, "smae"]).warnings
    assert ("very rare in train: 'smae' (1 of 217 rows)" in rare, "dev has no example of 'smae'" in absent) == (
        True,
        True,
    )
    for classes in (["A", "A+", "A-"], ["NA", "EU"], ["C", "C#", "C++"], ["1.0", "2.0"]):
        task = own(classes * 40)
        assert (len(task.classes), task.warnings) == (len(classes), ())
    assert own([*USUAL, "NaN"], 'labels = ["same", "different", "NaN"]').classes[-1] == "NaN"


@pytest.mark.parametrize(
    ("labels", "merge", "ood", "expected"),
    [
        ('["e", "n", "c"]', '{ other = ["n", "c"] }', [0, 1], ["e", "other"]),
        ('["n", "c", "e"]', '{ other = ["n", "c"] }', [0, 1, 2], ["other", "other", "e"]),
        ('["n", "c", "e"]', '{ other = ["n", "c"] }', [0, 1], "Write the labels by name"),
        ("[0, 1, 2]", "{ low = [0, 1] }", [0, 1], "Write the labels by name"),
        ("[0, 1, 2]", "{ 0 = [0, 1], 1 = [2] }", [0, 1], ["0", "1"]),
        ("[0, 1, 2]", "{ 0 = [0, 1], 1 = [2] }", [0, 1, 2], "is both a class"),
    ],
)
def test_integer_labels_under_merge_are_read_rightly_or_refused(own, labels, merge, ood, expected):
    arguments = [0, 1, 2] * 10, f'labels = {labels}\n[ood.x]\npath = "ood.csv"\nmerge = {merge}', ood
    if isinstance(expected, str):
        with pytest.raises(TaskError, match=expected):
            own(*arguments)
    else:
        split = own(*arguments).ood["x"]
        assert [split.space.names[label] for label in split.labels] == expected


def test_task_that_extends_another_has_its_data_and_its_hyperparameters(small, tmp_path):
    (data := tmp_path / "data" / "qqp").mkdir(parents=True)
    for split, source in {"train": "train", "dev": "dev", "paws": "flipped", "paws_wiki": "flipped"}.items():
        rows = pd.read_csv(small.folder / f"{source}.csv").set_axis(["question1", "question2", "label"], axis=1)
        rows.assign(label=(rows["label"] == "red").astype(int)).to_csv(data / f"{split}.csv", index_label="id")
    small.file.write_text('extends = "qqp"\nname = "mine"\n')
    small.run("--data", data.parent, "--methods", "mos", "--set", "epochs=1")
    record = records_in(small.out)["mos", 0]
    assert (record.task, record.config["experts"], record.data["train"].rows) == ("mine", 15, 200)


def test_ids_saved_as_the_index_of_a_parquet_file_are_kept(full_run, tmp_path):
    rows = pd.read_csv(full_run.folder / "dev.csv").head(3).assign(id=[7, 8, 20])
    rows.set_index("id").to_parquet(tmp_path / "rows.parquet")
    model = api.export(full_run.out, method="erm", output=tmp_path / "model")
    assert api.predict(model, tmp_path / "rows.parquet")["id"].tolist() == ["7", "8", "20"]


def test_pair_with_its_texts_swapped_has_leaked(small):
    row = pd.read_csv(small.folder / "train.csv").iloc[0]
    (small.folder / "flipped.csv").write_text(f"words,cue,label\n{row['cue']},{row['words']},red\nnew,words,red\n")
    assert api.check_data(tasks=small.file)["in_train"].iloc[-1] == 1


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_many_classes_give_no_warning_from_pandas(tmp_path):
    (task := NoisyTask(tmp_path, classes=120)).run("--set", "epochs=1")
    assert len(records_in(task.out)["erm", 0].scores["dev"].predicted) == 120


def test_control_characters_in_names_never_reach_the_terminal(small):
    small.file.write_text(small.file.read_text().replace('"small"', '"a\\u001b[2Jb\\u009b"'))
    outcomes = [
        small.run("--dry-run"),
        small.run(),
        call("status", small.out),
        call("data", "check", "--tasks", small.file),
    ]
    outcomes += [call("report", small.out, "--format", kind) for kind in ("markdown", "html", "latex", "json")]
    outcomes.append(call("report", small.out, "--tasks", "other"))
    assert [
        ("[2J" in own.out + own.err or "2J" in own.out, {"\x1b", "\x9b"} & set(own.out + own.err)) for own in outcomes
    ] == [(True, set())] * 9


def test_csv_that_we_wrote_reads_back_with_the_same_names(tmp_path):
    names = ["=1+1", "'=quoted", "-x", "-1", "@a", "'plain", 'a,"b"', "a\x1bb"]
    rows = [{"method": name, "task": "+t", "split": "=s", "seed": 0, "accuracy": 50} for name in names]
    (tmp_path / "first.json").write_text(
        json.dumps([row | {"method": row["method"].replace("'=", "''=")} for row in rows])
    )
    call("report", tmp_path / "first.json", "--format", "csv", "--sections", "seeds", "--output", tmp_path / "ours.csv")
    found = report_json(tmp_path / "ours.csv")["scores"]
    assert {(row["method"], row["task"], row["split"]) for row in found} == {(name, "+t", "=s") for name in names}
