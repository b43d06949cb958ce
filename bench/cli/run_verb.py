import shlex
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from tabulate import tabulate

from bench.backbones import resolve_backbone
from bench.catalog import Chosen, find_methods
from bench.cli.report_verb import select
from bench.cli.task_names import find_task_files, load_and_warn
from bench.console import say
from bench.errors import UsageError
from bench.inputs import TaskInputs
from bench.jobs import count_stages
from bench.methods import REGISTRY
from bench.planner import Planner
from bench.profiles import PROFILES, Profile, Recipe
from bench.progress import ProgressDisplay
from bench.results import sources
from bench.results.folder import write_atomically
from bench.results.markdown import render_markdown
from bench.results.provenance import describe_protocol
from bench.results.records import Protocol
from bench.runners.resources import Request
from bench.scheduler import Scheduler
from bench.settings import Machine, Settings, parse_settings
from bench.store import Store


def command(arguments: Namespace) -> int:
    chosen = find_methods(arguments.methods)
    task_files = find_task_files(arguments.tasks)
    settings = parse_settings(arguments.set)
    profile = _profile(arguments, settings)
    request = Request(
        local=arguments.local,
        workers=arguments.workers,
        threads=settings.of(Machine).get("threads"),
        gpus=arguments.gpus_per_trial,
    )
    backbone = resolve_backbone(profile.backbone)
    preset = {"preset": arguments.preset} if arguments.preset != "shared" else {}
    protocol = Protocol(
        profile=profile.name,
        backbone=backbone.name,
        backbone_revision=backbone.revision,
        recipe=asdict(profile.recipe) | preset,
    )
    say(f"Profile: {describe_protocol(protocol)} Seeds: {profile.seeds}. Trials: {profile.trials}.")
    _warn_of_idle_settings(chosen, settings)

    store = Store((arguments.out or Path("runs", "-".join([profile.name, *preset.values()]))).resolve())
    tasks = [TaskInputs(load_and_warn(path, arguments.data), backbone, profile, store) for path in task_files]
    typed_as = dict(zip((inputs.task.name for inputs in tasks), task_files.values(), strict=True))
    if len({name.casefold() for name in typed_as}) < len(tasks):
        raise UsageError("two of the tasks have the same `name`. Rename one in its task file.")
    planner = Planner(chosen, tasks, settings, protocol, profile.seeds, profile.trials, store)
    for reason in planner.left_out:
        say(f"warning: {reason} It is left out.")
    if arguments.dry_run:
        _print_forecast(planner)
        return 0
    with _exclusive(store):
        display = ProgressDisplay()
        scheduler = Scheduler(planner, display, partial(_repeat_command, arguments, profile, typed_as))
        if scheduler.finished:
            say("Nothing to train: every run is already done.")
        else:
            from bench.runners.launch import launch  # loads transformers, which a finished run should not wait for

            with closing(display):
                launch(planner, scheduler, request)
        _publish_leaderboard(store.root)
    if scheduler.failed_cells:
        say(f"error: {len(scheduler.failed_cells)} of {len(planner.cells)} runs failed. Repeat the command to retry.")
    return 1 if scheduler.failed_cells else 0


def _warn_of_idle_settings(chosen: Chosen, settings: Settings) -> None:
    in_use = {owner for method in chosen.methods for owner in (method.parent or method, method.source())}
    for name, method in REGISTRY.items():
        if method in settings.values and method not in in_use:
            say(f"warning: --set has no effect on {name}, which is not among --methods.")
    if settings.common and in_use.isdisjoint(settings.common):
        names = sorted({name for values in settings.common.values() for name in values})
        say(f"warning: --set {', '.join(names)} has no effect, as none of --methods takes it.")


def _profile(arguments: Namespace, settings: Settings) -> Profile:
    """The named or default profile, with the command's overrides."""
    only_toy = all(name.casefold() == "toy" for name in arguments.tasks)
    use_gpu = torch.cuda.is_available() and arguments.gpus_per_trial != 0
    profile = PROFILES[arguments.profile or ("smoke" if only_toy else "paper" if use_gpu else "cpu")]
    return replace(
        profile,
        backbone=arguments.model or profile.backbone,
        recipe=replace(profile.recipe, **settings.of(Recipe)),
        seeds=arguments.seeds or profile.seeds,
        trials=profile.trials if arguments.trials is None else arguments.trials,
    )


def _repeat_command(arguments: Namespace, profile: Profile, typed_as: dict[str, str], method: str, task: str) -> str:
    words = ["bench", "run", "--methods", method, "--tasks", typed_as[task], "--profile", profile.name]
    words += ["--seeds", str(profile.seeds), "--trials", str(profile.trials)]
    for flag, value in (("--model", arguments.model), ("--data", arguments.data)):
        words += [flag, str(value)] if value else []
    words += ["--preset", arguments.preset] if arguments.preset != "shared" else []
    for assignment in arguments.set:
        if not parse_settings([assignment]).of(Machine):  # the record adds the threads that its model really had
            words += ["--set", assignment]
    return shlex.join(words)


def _print_forecast(planner: Planner) -> None:
    survey = planner.survey({})
    stages = Counter((job.context.task, job.stage.kind) for job in survey.jobs)
    examples: Counter[tuple[str, str]] = Counter()
    for job in survey.jobs:
        examples[job.context.task, job.stage.kind] += job.train_examples
    if stages:
        rows = [[*group, count, examples[group]] for group, count in sorted(stages.items())]
        print(tabulate(rows, ["Task", "Stage", "To run", "Training examples"], intfmt=","), end="\n\n")
    done = f"{len(survey.recorded)} of {len(planner.cells)} runs are done"
    print(f"{done}. At most {count_stages(survey.jobs)} remain.")


@contextmanager
def _exclusive(store: Store) -> Iterator[None]:
    """One command at a time writes to a run folder. The system frees the lock of one that dies."""
    lock = FileLock(store.root / ".lock")
    try:
        store.root.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another `bench run` to finish with {store.root}.")
        lock.acquire()
    except OSError as error:
        raise UsageError(f"cannot write to {store.root} ({error.strerror}). Choose another --out.") from error
    try:
        yield
    finally:
        store.clear_drafts()
        lock.release()


def _publish_leaderboard(root: Path) -> None:
    results, path = sources.from_folder(root), root / "leaderboard.md"
    if not results.scores:
        path.unlink(missing_ok=True)
        return
    text = render_markdown(select(results))
    write_atomically(path, text.encode())
    print(text, end="")
    say(f"Wrote {path}")
