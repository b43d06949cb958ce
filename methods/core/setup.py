"""What a plan may know about its run, and how values that were published for BERT-base scale to it."""

import math
from dataclasses import dataclass

PAPER_LR = 2e-5
PAPER_EPOCHS = 10
FULL_SIZE_ROWS = 240_000
"""Just under the smallest official training set, FEVER's, so that nothing shrinks on any of the three."""


@dataclass(frozen=True)
class Setup:
    """The task's shape and the shared recipe. Nothing here derives from OOD data."""

    task: str
    train_rows: int
    epochs: int
    lr: float
    classes: tuple[str, ...] = ()
    hypothesis: int | None = 1
    """Which text of a pair a partial-input model reads, or None for a task with one text."""
    offline: bool = False
    """Whether the profile forbids downloads."""
    published: bool = False
    """Whether methods follow the recipes of their own released code."""
    class_counts: tuple[int, ...] = ()
    """The number of training examples in each class."""
    extends: str | None = None
    """The built-in task that this one is made from, if it has another name."""
    pretrained_head: bool = False
    """Whether the run starts from a fine-tuned classifier, head and all."""

    @property
    def published_as(self) -> str:
        """The task whose published hyperparameters apply."""
        return self.extends or self.task

    @property
    def size(self) -> float:
        """The training set as a share of a full-size one, at most 1."""
        return min(1.0, self.train_rows / FULL_SIZE_ROWS)

    def scaled_lr(self, published: float) -> float:
        """Keeps its ratio to the recipe's rate."""
        return published / PAPER_LR * self.lr

    def scaled_epochs(self, published: int) -> int:
        """Keeps its ratio to the recipe's epochs, where those are fewer than the paper's."""
        return min(published, math.ceil(published * self.epochs / PAPER_EPOCHS))

    def scaled_steps(self, published: int) -> int:
        """Shrinks with the training set and with the recipe's epochs."""
        return math.ceil(published * self.size * min(1, self.epochs / PAPER_EPOCHS))
