import os
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

import bench
from bench.errors import unknown
from bench.options.selection import RULES
from bench.profiles import PROFILES
from bench.results.metrics import ACCURACY, METRICS, RANK_BY


def build_parser(kind: type[ArgumentParser] = ArgumentParser) -> ArgumentParser:
    parser = kind(prog="bench", description="Compare shortcut-mitigation methods under one protocol.")
    parser.add_argument("--version", action="version", version=f"shortcut-bench {bench.__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")

    def verb(name: str, summary: str) -> ArgumentParser:
        # An abbreviation that works today would become ambiguous when a flag is added.
        return verbs.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    _add_run_options(verb("run", "Tune on ID dev, train every seed, and print the leaderboard."))
    _add_report_options(verb("report", "Say which methods help, from run folders or a table of scores."))
    _add_analyze_options(verb("analyze", "Show what the experts of a mixture do, from a run folder's stored outputs."))
    _add_score_options(
        verb("score", "Add an outside model's predictions to a run folder, or start a folder with them.")
    )
    _add_export_options(verb("export", "Write a trained model as a folder of its own."))
    _add_predict_options(verb("predict", "Label a file with an exported model."))
    _add_status_options(verb("status", "Show which runs are done, and why any failed."))
    _add_clean_options(verb("clean", "Free a run folder's weights. Records and predictions stay."))
    _add_list_options(verb("list", "Show the methods, tasks or profiles."))
    _add_data_options(verb("data", "Check a task's data, or only download it."))
    return parser


def _add_run_options(run: ArgumentParser) -> None:
    run.add_argument(
        "--methods",
        type=_names,
        default=["all"],
        metavar="all|A,B",
        help="methods, groups, or variants such as mos:experts=5; default: all",
    )
    run.add_argument("--tasks", type=_names, default=["toy"], metavar="A,B,FILE.toml", help="default: toy")
    run.add_argument(
        "--profile",
        type=_one_of("profile", *PROFILES),
        metavar="|".join(PROFILES),
        help="default: smoke for toy, else paper with a GPU and cpu without",
    )
    run.add_argument(
        "--preset",
        type=_one_of("preset", "shared", "published"),
        default="shared",
        metavar="shared|published",
        help="one recipe for all (default), or for the paper's baselines that of their released code",
    )
    run.add_argument("--model", metavar="NAME|DIR", help="a backbone in place of the profile's")
    _add_data(run)
    _add_plugin(run)
    run.add_argument("--out", type=_path, metavar="DIR", help="the run folder; default: runs/PROFILE")
    run.add_argument("--seeds", type=_at_least(1), metavar="N", help="train seeds 0 to N-1")
    run.add_argument("--trials", type=_at_least(0), metavar="N", help="configurations per method and task; 0: defaults")
    run.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="pin epochs, lr, batch_size, max_length, max_train, max_eval, precision, threads, micro_batch, "
        "cuda_graphs, bias_model or METHOD.SETTING",
    )
    run.add_argument(
        "--search",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="add or replace a search dimension: lr, epochs, batch_size or METHOD.SETTING",
    )
    run.add_argument(
        "--select",
        type=_one_of("selection rule", *RULES),
        default="declared",
        metavar="|".join(RULES),
        help="what ranks trials on ID dev; default: accuracy, unless the method declares a rule",
    )
    run.add_argument("--configs", type=_path, metavar="FILE", help="take the winners from a tuning.json; no search")
    where = run.add_mutually_exclusive_group()
    where.add_argument("--local", action="store_true", help="run the stages in this process, without Ray")
    where.add_argument("--address", metavar="auto|HOST:PORT", help="join this running Ray cluster")
    run.add_argument("--workers", type=_at_least(1), metavar="N", help="stages run at once; default: what fits")
    run.add_argument("--gpus-per-trial", type=float, metavar="X", help="0 to 1; default: 1 if a GPU is found")
    run.add_argument("--dry-run", action="store_true", help="check the input and estimate the work; train nothing")


def _add_report_options(report: ArgumentParser) -> None:
    report.add_argument("sources", nargs="+", type=_path, metavar="RUN_DIR|SCORES.csv")
    report.add_argument("--baseline", metavar="METHOD", help="default: erm")
    report.add_argument("--methods", type=_names, metavar="A,B", help="show only these, beside the baseline")
    report.add_argument("--tasks", type=_names, metavar="A,B", help="show only these")
    report.add_argument(
        "--sections",
        type=_names,
        metavar="A,B",
        help="some of verdicts, plots, leaderboard, flags, published, placebos, tests, parents, pairs, crossed, "
        "measures, leakage, slices, seeds",
    )
    report.add_argument(
        "--metric",
        type=_one_of("metric", *METRICS),
        default=ACCURACY,
        metavar="|".join(METRICS),
        help="what the tables, tests and verdicts use; default: accuracy",
    )
    report.add_argument(
        "--rank-by",
        type=_one_of("ranking", *RANK_BY),
        default=RANK_BY[0],
        metavar="|".join(RANK_BY),
        help="default: the smaller of gain and net gain, where there is signal; accuracy: the mean of all OOD splits",
    )
    report.add_argument("--fragment", action="store_true", help="with --format latex: one table to paste into a paper")
    report.add_argument("--all-pairs", action="store_true", help="also test every method against every other")
    report.add_argument("--published", action="store_true", help="also show Table 2 of Honda et al. (2024)")
    _add_output(report, "markdown", "json", "csv", "latex", "html")


def _add_analyze_options(analyze: ArgumentParser) -> None:
    analyze.add_argument("folder", type=_path, metavar="RUN_DIR")
    analyze.add_argument(
        "--methods", type=_names, metavar="A,B", help="default: mos and its variants, else any mixture"
    )
    analyze.add_argument("--tasks", type=_names, metavar="A,B", help="show only these")
    analyze.add_argument("--seed", type=_at_least(0), metavar="N", help="whose experts are shown; default: the first")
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
    score.add_argument("--tasks", type=_names, metavar="NAME|FILE.toml", help="needed if the folder lacks the task")
    _add_data(score)
    score.add_argument("--method", required=True, metavar="NAME", help="what the leaderboard calls the model")
    score.add_argument("--task", help="needed if the folder has several")
    score.add_argument("--split", help="needed if the file has no such column")
    score.add_argument("--seed", type=_at_least(0), default=0, metavar="N", help="default: 0")


def _add_export_options(export: ArgumentParser) -> None:
    export.add_argument("folder", type=_path, metavar="RUN_DIR")
    export.add_argument("--method", required=True)
    export.add_argument("--task", help="needed if the folder has several")
    export.add_argument("--seed", type=_at_least(0), metavar="N", help="default: the best on ID dev")
    export.add_argument("--output", type=_path, required=True, metavar="DIR")
    export.add_argument("--model", metavar="DIR", help="where the run's own backbone is now, if it has moved")
    _add_plugin(export)


def _add_predict_options(predict: ArgumentParser) -> None:
    predict.add_argument("model", type=_path, metavar="MODEL_DIR")
    predict.add_argument("file", type=_path, metavar="FILE")
    rules = "mos", "uniform", "argmin", "adaptive"
    predict.add_argument("--rule", type=_one_of("rule", *rules), metavar="|".join(rules), help="for a mixture")
    predict.add_argument("--text", type=_names, metavar="A,B", help="the file's text columns; default: the task's")
    predict.add_argument("--output", type=_path, metavar="FILE", help="write the CSV here instead of standard output")
    _add_plugin(predict)


def _add_status_options(status: ArgumentParser) -> None:
    status.add_argument("folder", type=_path, metavar="RUN_DIR")


def _add_clean_options(clean: ArgumentParser) -> None:
    clean.add_argument("folder", type=_path, metavar="RUN_DIR")
    clean.add_argument("--dry-run", action="store_true", help="say what would be freed and forfeited")


def _add_list_options(listing: ArgumentParser) -> None:
    listing.add_argument("what", type=_one_of("list", "methods", "tasks", "profiles"), metavar="methods|tasks|profiles")
    listing.add_argument("--json", action="store_true")
    _add_plugin(listing)


def _add_data_options(data: ArgumentParser) -> None:
    data.add_argument("action", type=_one_of("action", "check", "fetch"), metavar="check|fetch")
    data.add_argument("--tasks", type=_names, metavar="A,B,FILE.toml", help="default: mnli, qqp, fever and toy")
    data.add_argument(
        "--model", metavar="NAME|DIR", help="count this backbone's tokens; default: words and punctuation"
    )
    data.add_argument("--max-length", type=_at_least(1), default=128, metavar="N", help="default: 128")
    _add_data(data)


def _add_output(parser: ArgumentParser, *formats: str) -> None:
    usual = f"default: {formats[0]}, or aligned text in a terminal"
    parser.add_argument("--format", type=_one_of("format", *formats), metavar="|".join(formats), help=usual)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--output", type=_path, metavar="FILE", help="write here instead of standard output")
    where.add_argument(
        "--check", type=_path, metavar="FILE", help="write nothing, and exit with 1 if this file differs"
    )
    parser.add_argument("--plots", type=_path, metavar="DIR", help="write the plots here, as PNG and PDF")


def _add_plugin(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugin", type=_path, action="append", default=[], metavar="FILE.py", help="registers a method of your own"
    )


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=_path,
        default=os.environ.get("BENCH_DATA") or None,
        metavar="DIR",
        help="holds TASK/SPLIT files; default: $BENCH_DATA",
    )


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise ArgumentTypeError("give at least one name")
    return names


def _at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < minimum:
            raise ArgumentTypeError(f"{text!r} is not a whole number of at least {minimum}")
        return int(text)

    return whole_number


def _one_of(kind: str, *choices: str) -> Callable[[str], str]:
    def choice(text: str) -> str:
        if text.casefold() not in choices:
            raise ArgumentTypeError(str(unknown(kind, text, choices)))
        return text.casefold()

    return choice
