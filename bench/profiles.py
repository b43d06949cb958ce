"""The profiles, which size the shared recipe to a machine."""

from dataclasses import dataclass

from bench.spec.recipe import Recipe

SCRATCH = "scratch"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"


@dataclass(frozen=True, kw_only=True)
class Profile:
    name: str
    description: str
    backbone: str
    revision: str | None = None
    recipe: Recipe
    seeds: int
    trials: int
    offline: bool = False
    """Whether a run must not download a weak model."""


PROFILES = {
    profile.name: profile
    for profile in (
        Profile(
            name="smoke",
            description="A tiny random BERT; downloads nothing",
            backbone=SCRATCH,
            recipe=Recipe(epochs=3, lr=3e-3, batch_size=32, max_train=4000, max_eval=1000),
            seeds=3,
            trials=2,
            offline=True,
        ),
        Profile(
            name="cpu",
            description="A two-layer pretrained BERT, for a laptop",
            backbone=BERT_TINY,
            revision="30b0a37ccaaa32f332884b96992754e246e48c5f",
            recipe=Recipe(epochs=3, lr=2e-4, batch_size=32, max_train=20_000),
            seeds=3,
            trials=0,
        ),
        Profile(
            name="paper",
            description="BERT-base with the recipe of Honda et al. (2024), for GPUs",
            backbone="google-bert/bert-base-uncased",
            revision="86b5e0934494bd15c9632b12f734a8a67f723594",
            recipe=Recipe(epochs=10, lr=2e-5, batch_size=64),
            seeds=5,
            trials=5,
        ),
    )
}
