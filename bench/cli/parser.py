from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

import bench
from bench.errors import unknown
from bench.results.metrics import METRICS, RANK_BY
from bench.spec.run import CASE_HELP, CASES, TRUST_HELP, RunSpec, flag_of, is_repeatable


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="bench", description="Compare shortcut-mitigation methods under one protocol.")
    parser.add_argument("--version", action="version", version=f"shortcut-bench {bench.__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")

    def verb(name: str, summary: str) -> ArgumentParser:
        # An abbreviation that works today would become ambiguous when a flag is added.
        return verbs.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    _add_run_options(verb("run", "Tune on ID dev, train every seed, and print the leaderboard."))
    _add_report_options(verb("report", "Say which methods help, from run folders or a table of scores."))
    _add_diagnose_options(verb("diagnose", "Find the shortcuts in a task's train and dev data."))
    _add_analyze_options(verb("analyze", "Show what the experts of a mixture do, from a run folder's stored outputs."))
    _add_score_options(
        verb("score", "Add an outside model's predictions to a run folder, or start a folder with them.")
    )
    _add_evaluate_options(verb("evaluate", "Score fine-tuned classifiers on a task's ID and OOD splits."))
    _add_export_options(verb("export", "Write a trained model as a folder of its own."))
    _add_predict_options(verb("predict", "Label a file with an exported model."))
    _add_status_options(verb("status", "Show which runs are done, and why any failed."))
    _add_clean_options(verb("clean", "Free a run folder's weights. Records and predictions stay."))
    _add_list_options(verb("list", "Show the methods, tasks or profiles."))
    _add_data_options(verb("data", "Check a task's data, or only download it."))
    _add_new_options(verb("new", "Write a working plugin for a method of your own, and its test."))
    _add_plugin(verb("check", "Test a plugin's methods on a small generated task."))
    verb("doctor", "Print what a bug report needs, and run one training step on each device.")
    return parser


def _add_run_options(run: ArgumentParser) -> None:
    """`RunSpec` reads and checks the values. A flag that is not given stays None, so a config file can supply it."""
    for item in fields(RunSpec):
        flag, doc = flag_of(item.name), item.metadata["doc"]
        if item.default is False:
            run.add_argument(flag, action="store_true", default=None, help=doc)
        else:
            action = "append" if is_repeatable(item) else "store"
            run.add_argument(flag, action=action, metavar=item.metadata["metavar"], help=doc)


def _add_report_options(report: ArgumentParser) -> None:
    report.add_argument("sources", nargs="+", type=_path, metavar="RUN_DIR|SCORES.csv")
    report.add_argument("--baseline", metavar="METHOD", help="default: erm")
    report.add_argument("--methods", metavar="A,B", help="show only these, beside the baseline")
    report.add_argument("--tasks", metavar="A,B", help="show only these")
    report.add_argument(
        "--sections",
        metavar="A,B",
        help="some of verdicts, plots, leaderboard, intervals, flags, published, placebos, tests, parents, pairs, "
        "crossed, measures, groups, leakage, slices, seeds",
    )
    report.add_argument(
        "--metric",
        metavar="|".join(METRICS),
        help="what the tables, tests and verdicts use; default: the task's own, or else accuracy",
    )
    report.add_argument(
        "--rank-by",
        metavar="|".join(RANK_BY),
        help="default: the smaller of gain and net gain, where there is signal; accuracy: the mean of all OOD splits",
    )
    report.add_argument("--fragment", action="store_true", help="with --format latex: one table to paste into a paper")
    report.add_argument("--all-pairs", action="store_true", help="also test every method against every other")
    report.add_argument("--published", action="store_true", help="also show Table 2 of Honda et al. (2024)")
    _add_plugin(report)
    _add_output(report, "markdown", "json", "csv", "latex", "html")


def _add_diagnose_options(diagnose: ArgumentParser) -> None:
    diagnose.add_argument("--tasks", required=True, metavar="NAME|FILE.toml", help="one task")
    _add_data(diagnose)
    _add_plugin(diagnose)
    formats = "markdown", "html", "json"
    diagnose.add_argument(
        "--format",
        type=_one_of("format", *formats),
        metavar="|".join(formats),
        help="html and json give every finding, with examples; default: a summary",
    )
    diagnose.add_argument(
        "--output", type=_path, metavar="DIR", help="write a task here whose OOD split contradicts a shortcut"
    )
    diagnose.add_argument(
        "--shortcut", metavar="A,B", help="for --output: findings by number, word or kind; default: the strongest"
    )


def _add_analyze_options(analyze: ArgumentParser) -> None:
    analyze.add_argument("folder", type=_path, metavar="RUN_DIR")
    analyze.add_argument("--methods", metavar="A,B", help="default: mos and its variants, else any mixture")
    analyze.add_argument("--tasks", metavar="A,B", help="show only these")
    analyze.add_argument("--seed", metavar="N", help="whose experts are shown; default: the first")
    analyze.add_argument(
        "--as-released",
        action="store_true",
        help="as in the authors' code, take blocks in file order and match phrases as case-sensitive substrings",
    )
    _add_output(analyze, "markdown", "json", "latex", "html")


def _add_score_options(score: ArgumentParser) -> None:
    score.add_argument("folder", type=_path, metavar="RUN_DIR")
    score.add_argument(
        "file",
        type=_path,
        metavar="FILE",
        help="with the column id, perhaps split, and predicted or a logit:CLASS or score:CLASS for each class",
    )
    score.add_argument("--tasks", metavar="NAME|FILE.toml", help="needed if the folder lacks the task")
    _add_data(score)
    _add_plugin(score)
    score.add_argument("--method", required=True, metavar="NAME", help="what the leaderboard calls the model")
    score.add_argument("--task", help="needed if the folder has several")
    score.add_argument("--split", help="needed if the file has no such column")
    score.add_argument("--seed", default=0, metavar="N", help="default: 0")
    _add_guards(score)


def _add_evaluate_options(evaluate: ArgumentParser) -> None:
    evaluate.add_argument("models", nargs="+", metavar="MODEL", help="a folder, or a name on the Hugging Face hub")
    evaluate.add_argument("--tasks", required=True, metavar="A,B,FILE.toml")
    _add_data(evaluate)
    _add_plugin(evaluate)
    evaluate.add_argument("--out", type=_path, metavar="DIR", help="the run folder; default: runs/evaluated")
    evaluate.add_argument("--method", metavar="NAME", help="make the models the seeds of one row of this name")
    evaluate.add_argument("--seed", default=0, metavar="N", help="the first model's; default: 0")
    evaluate.add_argument("--labels", metavar="A,B", help="the class of each output, for a model that names none")
    evaluate.add_argument(
        "--set", action="append", metavar="KEY=VALUE", help="max_eval, threads, or max_length (default: the model's)"
    )
    _add_case(evaluate)
    _add_guards(evaluate)


def _add_export_options(export: ArgumentParser) -> None:
    export.add_argument("folder", type=_path, metavar="RUN_DIR")
    export.add_argument("--method", required=True)
    export.add_argument("--task", help="needed if the folder has several")
    export.add_argument("--seed", metavar="N", help="default: the best on ID dev")
    export.add_argument("--output", type=_path, required=True, metavar="DIR")
    export.add_argument("--model", metavar="DIR", help="where the run's own backbone is now, if it has moved")
    export.add_argument(
        "--format",
        metavar="bench|transformers",
        help="default: bench, for `bench predict`; transformers needs a run with --set head=standard",
    )
    _add_plugin(export)


def _add_predict_options(predict: ArgumentParser) -> None:
    predict.add_argument("model", type=_path, metavar="MODEL_DIR")
    predict.add_argument("file", type=_path, metavar="FILE")
    predict.add_argument("--rule", metavar="mos|uniform|argmin|adaptive", help="for a mixture")
    predict.add_argument("--text", metavar="A,B", help="the file's text columns; default: the task's")
    predict.add_argument("--output", type=_path, metavar="FILE", help="write the CSV here instead of standard output")
    _add_plugin(predict)


def _add_status_options(status: ArgumentParser) -> None:
    status.add_argument("folder", type=_path, metavar="RUN_DIR")


def _add_clean_options(clean: ArgumentParser) -> None:
    clean.add_argument("folder", type=_path, metavar="RUN_DIR")
    clean.add_argument("--dry-run", action="store_true", help="say what would be freed and forfeited")


def _add_list_options(listing: ArgumentParser) -> None:
    listing.add_argument("what", metavar="methods|tasks|profiles")
    listing.add_argument("--json", action="store_true")
    _add_plugin(listing)


def _add_data_options(data: ArgumentParser) -> None:
    data.add_argument("action", type=_one_of("action", "check", "fetch"), metavar="check|fetch")
    data.add_argument("--tasks", metavar="A,B,FILE.toml", help="default: mnli, qqp, fever and toy")
    data.add_argument(
        "--model", metavar="NAME|DIR", help="count this backbone's tokens; default: words and punctuation"
    )
    data.add_argument("--max-length", metavar="N", help="default: the task's, or else 128")
    _add_case(data)
    _add_data(data)
    _add_plugin(data)


def _add_new_options(new: ArgumentParser) -> None:
    new.add_argument("what", type=_one_of("kind", "method"), metavar="method")
    new.add_argument("name", metavar="NAME")
    new.add_argument("--output", type=_path, metavar="DIR", help="default: the current folder")


def _add_output(parser: ArgumentParser, *formats: str) -> None:
    usual = f"default: {formats[0]}, or aligned text in a terminal"
    parser.add_argument("--format", type=_one_of("format", *formats), metavar="|".join(formats), help=usual)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--output", type=_path, metavar="FILE", help="write here instead of standard output")
    where.add_argument(
        "--check", type=_path, metavar="FILE", help="write nothing, and exit with 1 if this file differs"
    )
    parser.add_argument("--plots", type=_path, metavar="DIR", help="write the plots here, as PNG and PDF")


def _add_guards(parser: ArgumentParser) -> None:
    parser.add_argument("--replace", action="store_true", help="replace a seed that already has other predictions")
    parser.add_argument("--trust-labels", action="store_true", help=TRUST_HELP)


def _add_case(parser: ArgumentParser) -> None:
    parser.add_argument("--case", metavar="|".join(CASES), help=CASE_HELP)


def _add_plugin(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        type=_path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="a file that registers your own methods, tasks or metrics",
    )


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        metavar="DIR",
        help="holds TASK/SPLIT files; default: $BENCH_DATA",
    )


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _one_of(kind: str, *choices: str) -> Callable[[str], str]:
    def choice(text: str) -> str:
        if text.casefold() not in choices:
            raise ArgumentTypeError(str(unknown(kind, text, choices)))
        return text.casefold()

    return choice
