import shlex
import sys
from argparse import Namespace
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from bench import plugins
from bench.backbones import resolve_backbone
from bench.cli.forecast import print_forecast
from bench.cli.names import find_task_files, warn_about
from bench.cli.reporting import LEADERBOARD, save_leaderboard, summary_for_terminal
from bench.console import say
from bench.errors import UsageError
from bench.jobs import Backbone
from bench.lock import exclusive
from bench.methods import ConfigError, Method
from bench.options.choosing import Chosen, find_methods
from bench.options.configs import Configs
from bench.options.settings import Machine, Settings, parse_settings
from bench.planning.inputs import TaskInputs
from bench.planning.planner import Planner
from bench.planning.study import Terms
from bench.profiles import PROFILES, Profile, Recipe
from bench.recording.example_tables import describe_examples
from bench.results.provenance import describe_protocol
from bench.results.records import PROTOCOL_DEFAULTS, Protocol
from bench.results.searches import TUNING_FILE, write_searches
from bench.runners.cluster import joined, submitted_address
from bench.runners.progress import ProgressDisplay
from bench.runners.resources import Request
from bench.runners.scheduler import Scheduler
from bench.store import Store
from bench.tasks import Task, load_task


@dataclass(frozen=True)
class Given:
    """What the command line names, read before a cluster is joined: a job's working directory may not outlast that."""

    chosen: Chosen
    settings: Settings
    tasks: list[Task]
    typed_as: dict[str, str]
    """The word that named each task."""
    model: Backbone | None
    configs: Configs | None
    here: Path


def command(arguments: Namespace) -> int:
    _, problem = run(arguments)
    if problem:
        say(f"error: {problem}")
    return 1 if problem else 0


def run(arguments: Namespace, *, quiet: bool = False) -> tuple[Path, str | None]:
    """Returns the run folder, and a message if any run failed. With `quiet` the leaderboard is not printed."""
    with plugins.loaded(arguments.plugin):
        given = _read(arguments)
        address = None if arguments.local else arguments.address or submitted_address()
        with joined(address) if address else nullcontext() as nodes:
            machine = given.settings.of(Machine)
            request = Request(
                arguments.local, arguments.workers, gpus=arguments.gpus_per_trial, cluster=nodes, **machine
            )
            try:
                return _run(arguments, given, request, quiet)
            except ConfigError as error:
                raise UsageError(str(error)) from error


def _read(arguments: Namespace) -> Given:
    chosen, task_files = find_methods(arguments.methods), find_task_files(arguments.tasks)
    settings = parse_settings(arguments.set, arguments.search)
    if arguments.configs and (arguments.search or arguments.trials):
        raise UsageError("--configs runs with no search. Leave out --trials and --search, or --configs.")
    configs = Configs.read(arguments.configs) if arguments.configs else None
    model = resolve_backbone(arguments.model) if arguments.model else None
    tasks = [load_task(path, arguments.data) for path in task_files]
    if len({task.name.casefold() for task in tasks}) < len(tasks):
        raise UsageError("two of the tasks have the same `name`. Rename one in its task file.")
    typed_as = dict(zip((task.name for task in tasks), task_files.values(), strict=True))
    return Given(chosen, settings, tasks, typed_as, model, configs, Path.cwd())


def _run(arguments: Namespace, given: Given, request: Request, quiet: bool) -> tuple[Path, str | None]:
    profile = _profile(arguments, given.settings, request)
    backbone = given.model or resolve_backbone(profile.backbone)
    protocol = Protocol(
        profile=profile.name,
        backbone=backbone.name,
        backbone_revision=backbone.revision,
        recipe=asdict(profile.recipe) | _protocol_options(arguments),
    )
    terms = Terms(protocol, given.settings, profile.seeds, profile.trials, given.configs)
    say(f"Profile: {describe_protocol(protocol)} Seeds: {profile.seeds}. Trials: {profile.trials}.")
    _warn(given, protocol)

    store = Store(_run_folder(arguments, profile, given.here))
    if request.cluster:
        backbone = backbone.copied_to(store.inputs(backbone.revision))
    tasks = [TaskInputs(task, backbone, profile, protocol, store) for task in given.tasks]
    planner = Planner(given.chosen, tasks, terms, store)
    for reason in planner.left_out:
        say(f"warning: {reason} It is left out.")
    if arguments.dry_run:
        print_forecast(planner, request)
        return store.root, None
    with exclusive(store):
        display = ProgressDisplay("cuda" if request.gpus_each else "cpu")
        scheduler = Scheduler(planner, display, partial(_repeat_command, arguments, profile, given.typed_as))
        if scheduler.finished:
            say("Nothing to train: every run is already done.")
        else:
            from bench.runners.launch import launch  # loads transformers, which a finished run should not wait for

            with closing(display):
                launch(planner, scheduler, request)
        for inputs in tasks:  # only now, as these tables hold the OOD labels
            describe_examples(inputs.task, store.root)
        _publish(store.root, with_searches=terms.configs is None, quiet=quiet)
    status, failed = shlex.join(["bench", "status", str(store.root)]), len(scheduler.failed_cells)
    problem = f"{failed} of {len(planner.cells)} runs failed. See `{status}`, or repeat the command to retry."
    return store.root, problem if failed else None


def _profile(arguments: Namespace, settings: Settings, request: Request) -> Profile:
    """The named or default profile, with the command's overrides."""
    only_toy = all(name.casefold() == "toy" for name in arguments.tasks)
    profile = PROFILES[arguments.profile or ("smoke" if only_toy else "paper" if request.gpus_each else "cpu")]
    trials = 0 if arguments.configs else profile.trials if arguments.trials is None else arguments.trials
    if arguments.search and trials < 2:
        raise UsageError(
            f"--search needs trials to spend, and this run has {trials}. Add --trials N, with N of 2 or more."
        )
    return replace(
        profile,
        backbone=arguments.model or profile.backbone,
        recipe=replace(profile.recipe, **settings.of(Recipe)),
        seeds=arguments.seeds or profile.seeds,
        trials=trials,
    )


def _protocol_options(arguments: Namespace) -> dict[str, str]:
    return {name: vars(arguments)[name] for name, usual in PROTOCOL_DEFAULTS.items() if vars(arguments)[name] != usual}


def _run_folder(arguments: Namespace, profile: Profile, here: Path) -> Path:
    name = profile.name + ("-published" if arguments.preset == "published" else "")
    folder: Path = (here / (arguments.out or Path("runs", name))).resolve()
    if "working_dir_files" in folder.parts:
        raise UsageError(
            f"{folder} is in the job's working directory, which Ray deletes. Give an absolute --out on lasting storage."
        )
    return folder


def _warn(given: Given, protocol: Protocol) -> None:
    for task in given.tasks:
        warn_about(task)
    bases = [method.variant_of or method for method in given.chosen.methods]
    in_use = {owner for method in bases for owner in (method.parent or method, method.source())}
    of_methods = [item for item in given.settings.assignments if issubclass(item.owner, Method)]
    effective = {item.key for item in of_methods if item.owner in in_use}
    for flag, key in dict.fromkeys((item.flag, item.key) for item in of_methods if item.key not in effective):
        say(f"warning: {flag} {key} has no effect, as none of --methods takes it.")
    if given.configs and (tuned := given.configs.searches.protocol) and tuned != protocol:
        say(f"warning: {given.configs.path} was tuned under another protocol: {describe_protocol(tuned)}")


def _repeat_command(arguments: Namespace, profile: Profile, typed_as: dict[str, str], method: str, task: str) -> str:
    options = [("methods", method), ("tasks", typed_as[task]), ("profile", profile.name)]
    options += [("seeds", str(profile.seeds)), ("trials", str(profile.trials)), *_protocol_options(arguments).items()]
    options += [(name, str(vars(arguments)[name])) for name in ("model", "data", "configs") if vars(arguments)[name]]
    # The record adds the machine settings that its model really had.
    options += [("set", pin) for pin in arguments.set if not parse_settings([pin]).of(Machine)]
    options += [("plugin", str(file)) for file in arguments.plugin]
    options += [("search", dimension) for dimension in arguments.search]
    return shlex.join(["bench", "run", *(word for name, value in options for word in (f"--{name}", value))])


def _publish(root: Path, *, with_searches: bool, quiet: bool) -> None:
    if (saved := save_leaderboard(root)) is None:
        return
    report, text = saved
    if with_searches and report.results.trained:  # a run from a configs file must not replace it
        write_searches(root / TUNING_FILE, report.results.trained)
    if not quiet:
        print(summary_for_terminal(report) if sys.stdout.isatty() else text, end="")
    say(f"Wrote the whole report to {root / LEADERBOARD}.")
