"""A job is a stage bound to a task's data, a backbone, a recipe and a seed. The hash of all that is its key."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from bench.code.built_in import describe
from bench.hashing import key_of
from bench.methods.core.objective import Objective
from bench.methods.core.stages import (
    Combine,
    Decide,
    Derive,
    Features,
    Fit,
    FromText,
    Predict,
    SolveLastLayer,
    Stage,
    StoredOutputs,
    Train,
    TrainGroups,
    Untouched,
    Vectors,
    View,
)
from bench.spec.recipe import RECIPE_KEYS, Recipe

TEXTS_FILE, GROUPS_FILE = "texts.json", "groups.npy"
CASE_KEPT = "case kept"


@dataclass(frozen=True)
class Backbone:
    name: str
    revision: str
    """What keys hash: a hub commit, the digest of a local folder, or the version of the scratch model."""
    folder: Path
    pretrained: bool = True
    from_hub: bool = False
    origin: Path | None = None
    """Where its files are, if `folder` is only where they will be copied."""
    fixes: tuple[str, ...] = ()
    """What release 0.2 got wrong about it. They enter keys, so that those results are not found again."""
    case: str | None = None
    """`keep` or `lower`, where its vocabulary is cased but its tokenizer lowers every text."""

    @property
    def reading(self) -> list[str]:
        """All that sets the way it is read apart from its files."""
        return [*self.fixes, CASE_KEPT] if self.case == "keep" else list(self.fixes)

    def copied_to(self, folder: Path) -> "Backbone":
        """For workers that cannot see this machine's files."""
        return replace(self, folder=folder, origin=self.folder) if self.pretrained else self


@dataclass(frozen=True)
class Texts:
    """Names one split's tokens in the store. It carries no labels."""

    key: str
    rows: int
    words: int

    def key_under(self, view: View | None) -> str:
        return key_of(self.key, describe(view)) if view else self.key


@dataclass(frozen=True)
class Context:
    """All that training and tuning can reach. It holds train and dev only, which is what seals the OOD sets."""

    task: str
    classes: int
    train: Texts
    dev: Texts
    labels_key: str
    backbone: Backbone
    recipe: Recipe
    select_by: str = "accuracy"
    """The measurement on ID dev that chooses the epoch."""
    dev_groups: str | None = None
    """Names dev's groups in the store, if they choose the epoch."""
    train_groups: str | None = None
    """Names train's groups in the store, if the method declares that it reads them."""
    output_of_class: tuple[int, ...] | None = None
    """Under `head=pretrained`: the classifier's output for each class."""

    @cached_property
    def key(self) -> str:
        recipe = self.recipe.always_keyed + [self.select_by] * (self.select_by != "accuracy")
        recipe += sorted(self.recipe.changed.items())
        recipe += filter(None, [self.dev_groups, self.output_of_class])
        return key_of(self.classes, self.train.key, self.dev.key, self.labels_key, self.backbone.revision, recipe)

    @property
    def words_key(self) -> str:
        """Names the training texts as text, for stages that read no tokens."""
        return key_of(self.train.key, TEXTS_FILE)

    def tiny_key(self, kind: str) -> str:
        return key_of(self.train.key, "tiny", kind)


@dataclass(frozen=True)
class Job:
    stage: Stage
    context: Context = field(repr=False)
    seed: int
    target: Texts | None = None
    """What a final prediction reads in place of the training set."""

    def __post_init__(self) -> None:
        """Work that is the same for every seed is one job."""
        stage = self.stage.checkpoint.stage if isinstance(self.stage, Predict | Features | Vectors) else self.stage
        if isinstance(stage, Untouched) and not (isinstance(self.stage, Features) and self.stage.without):
            object.__setattr__(self, "seed", 0)

    @cached_property
    def key(self) -> str:
        # Stages that never meet the groups keep the key that they have in other methods, and so are shared.
        groups = [self.context.train_groups] if self.context.train_groups and self._rests_on_groups else []
        return key_of(describe(self.stage), self.context.key, self.seed, self.target and self.target.key, *groups)

    @cached_property
    def _rests_on_groups(self) -> bool:
        return isinstance(self.stage, TrainGroups) or any(job._rests_on_groups for job, _ in self.inputs)

    @cached_property
    def inputs(self) -> list[tuple["Job", str]]:
        """The jobs that this one reads, each with the stored part that it needs."""
        return [(self.upstream(reference.stage), reference.part) for reference in self.stage.reads()]

    def upstream(self, stage: Stage) -> "Job":
        if isinstance(stage, Vectors):
            kind = Predict if isinstance(stage, StoredOutputs) else Vectors
            return Job(
                kind(stage.checkpoint), self.context, self.seed, self.context.dev if stage.on_dev else self.target
            )
        return Job(stage, self.context, self.seed)

    @property
    def view(self) -> View | None:
        """How the model that this job trains or runs is handicapped, if it is."""
        if isinstance(stage := self.stage, Predict | Features):
            return stage.checkpoint.origin.view
        if isinstance(stage, Combine):
            return stage.base.origin.view
        return stage.view if isinstance(stage, Train) else None

    @property
    def trains(self) -> bool:
        return isinstance(self.stage, Fit) and not isinstance(self.stage, Untouched | Combine)

    @property
    def uses_gpu(self) -> bool:
        if isinstance(self.stage, Predict):
            return self.stage.undecided is None
        return not isinstance(self.stage, Derive | FromText | TrainGroups | SolveLastLayer | Decide | Untouched)

    @property
    def may_read_texts(self) -> bool:
        is_free = (
            isinstance(self.stage, Train) and type(self.stage.objective).training_loss is not Objective.training_loss
        )
        return is_free or isinstance(self.stage, FromText)

    @property
    def label(self) -> str:
        return f"{self.stage.kind} on {self.context.task}, seed {self.seed}"

    @property
    def recipe(self) -> Recipe:
        """The shared recipe, with every value that the stage or its conventions state in its place."""
        assert isinstance(self.stage, Fit)
        stated = vars(self.stage) | (vars(self.stage.conventions) if self.stage.conventions else {})
        own = {name: value for name, value in stated.items() if name in RECIPE_KEYS and value is not None}
        return replace(self.context.recipe, **own)


def count_stages(jobs: list[Job]) -> str:
    return f"{len(jobs)} stages ({sum(job.trains for job in jobs)} to train)"
