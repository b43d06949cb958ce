"""How often a verdict errs, in seeded simulations. With `pytest -s` they print the rates that the manual states."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from conftest import report_json
from scipy import special

from bench import api
from bench.results import scoring
from bench.results.blocks import Blocks, deal
from bench.results.metrics import METRICS
from bench.results.placebo import Placebo, ScoredSplit
from bench.results.statistics import compare
from bench.results.verdicts import LOOKS, Claim, judge

ACCURACY, ROWS, DRAWS = METRICS["accuracy"], 700, 200
CLASSES = ["a", "b", "c"]


@cache
def clusters(count):
    names = [f"cluster {row % count}" for row in range(ROWS)]
    return names, deal(names)


class World:
    """Three classes. Out of distribution a shortcut lifts the first, by an amount that differs among seeds."""

    def __init__(self, seed, lift=4.0, count=ROWS, shares=None):
        self.random = random = np.random.default_rng(seed)
        self.lift, self.count = lift, count
        self.gold = np.array([random.choice(3, ROWS), random.choice(3, ROWS, p=shares)])
        self.shared = 2.5 * np.eye(3)[self.gold].swapaxes(1, 2) + random.normal(size=(2, 3, ROWS))
        self.blocks = Blocks(self.gold[0], 3), Blocks(self.gold[1], 3, None, clusters(count)[1])

    def model(self):
        """Logits, as [dev or OOD, class, example]."""
        logits = self.shared + self.random.normal(0, 0.3, self.shared.shape)
        logits[1, 0] += self.random.normal(self.lift, 0.1)
        return logits

    def claims(self, seeds):
        """One for each look. A seed is the baseline's logits and the method's labels."""
        gains, net_gains, split = [], [], self.blocks[1]
        for logits, labels in seeds:
            dev, ood = (ScoredSplit(range(3), *each) for each in zip(self.blocks, logits, strict=True))
            placebo = Placebo.fit(dev, np.bincount(labels[0], minlength=3), scoring.accuracy(labels[0], self.gold[0]))
            ours = split.values(split.tally(labels[1]), ACCURACY)
            gains.append(ours - split.values(split.tally(logits[1].argmax(0)), ACCURACY))
            net_gains.append(ours - placebo.values(ood, ACCURACY))
            if len(gains) in LOOKS:
                found = (compare(np.array(table), split.strata, ROWS) for table in (gains, net_gains))
                yield Claim(*found, seeds=len(gains), fewest_seeds=len(gains), examples=ROWS)


def shift(world):
    offsets = np.array([-world.random.uniform(0.5, 3), 0, world.random.normal(0, 0.5)])[:, None]
    return lambda logits: (logits + offsets).argmax(1)


def dilution(world):
    share = world.random.uniform(0.1, 0.8)

    def answer(logits):
        guesses = world.random.choice(logits[0].argmax(0), (2, ROWS))
        return np.where(world.random.random((2, ROWS)) < share, guesses, logits.argmax(1))

    return answer


def boundary_noise(world, spreads=(0.2, 0.6)):
    spread = world.random.uniform(*spreads)
    return lambda logits: (logits + world.random.normal(0, spread, logits.shape)).argmax(1)


def errors_by_cluster(world):
    """It is better on some clusters and worse on others, the same in every seed. Over all clusters that cancels."""
    effect = world.random.normal(0, 0.15, world.count)[np.arange(ROWS) % world.count]

    def answer(logits):
        labels, gold = logits.argmax(1), world.gold[1]
        is_right, draw = labels[1] == gold, world.random.random(ROWS)
        mended, spoilt = ~is_right & (draw * (~is_right).mean() < effect), is_right & (draw * is_right.mean() < -effect)
        labels[1] = np.select([mended, spoilt], [gold, (gold + 1) % 3], labels[1])
        return labels

    return answer


def true_fix(world, points=4, spread=1):
    """Every seed mends the same rows first, so the gain owes the most that it can to the choice of examples."""
    order = world.random.permutation(ROWS)

    def answer(logits):
        labels = logits.argmax(1)
        wrong = order[(labels[1] != world.gold[1])[order]]
        mended = wrong[: round(max(world.random.normal(points, spread), 0) * ROWS / 100)]
        labels[1, mended] = world.gold[1, mended]
        return labels

    return answer


def seeds_of(world, method, count=LOOKS[-1]):
    answer = method(world)
    return [(logits, answer(logits)) for logits in (world.model() for _ in range(count))]


def helps(claim):
    return judge({"method": claim})["method"].verdict == "helps"


def rates(method, draws=DRAWS, **world):
    worlds = [World(seed, **world) for seed in range(draws)]
    found = [list(each.claims(seeds_of(each, method))) for each in worlds]
    wrong = np.mean([any(map(helps, looks)) for looks in found])
    by_seeds = np.mean([looks[1].gain.diff > looks[1].gain.seeds.reach(0.025) for looks in found])
    gain, net_gain = np.mean([[each.diff for each in looks[-1].gains] for looks in found], axis=0)
    print(f"helps in {wrong:.1%}; a t-test over 5 seeds in {by_seeds:.1%}; gain {gain:.1f}, net {net_gain:.1f}")
    return wrong, by_seeds, gain, net_gain


@pytest.mark.parametrize(
    ("method", "world"),
    [
        (shift, {}),
        (dilution, {"lift": 6, "shares": [0.1, 0.45, 0.45]}),  # below chance, so that guessing is a gain
        (boundary_noise, {}),
        (errors_by_cluster, {"lift": 2.5, "count": 30}),
    ],
)
def test_method_with_no_true_gain_helps_in_at_most_one_draw_of_twenty_over_five_looks(method, world):
    wrong, by_seeds, *_ = rates(method, **world)
    assert (wrong <= 0.05, by_seeds > 0.2) == (True, True)


def test_heavy_normal_noise_is_not_all_explained_by_its_placebo():
    """The manual states this limit. A blur has other tails, and so leaves a small net gain that can be resolved."""
    wrong, _, gain, net_gain = rates(partial(boundary_noise, spreads=(0.5, 3)), draws=100)
    assert (wrong, gain, net_gain) == (
        pytest.approx(0.38, abs=0.1),
        pytest.approx(6.5, abs=1),
        pytest.approx(0.8, abs=0.3),
    )


def test_best_of_sixty_methods_that_do_nothing_helps_in_at_most_one_draw_of_twenty_over_five_looks():
    """Each is the baseline, which is thus its placebo, with noise by seed and by block."""
    random, blocks, draws = np.random.default_rng(0), 50, 100
    in_family, alone = np.zeros((2, draws), bool)
    for draw in range(draws):
        spreads = {(60, LOOKS[-1], 1): 1, (60, 1, blocks): 4, (60, LOOKS[-1], blocks): 6}
        by_block = sum(random.normal(0, spread, shape) for shape, spread in spreads.items())
        whole = by_block.sum(2, keepdims=True)
        tables = np.concatenate([whole / blocks, (whole - by_block) / (blocks - 1)], axis=2)
        for seeds in LOOKS:
            gains = [compare(table[:seeds], np.zeros(blocks, int), ROWS) for table in tables]
            # The rest cannot pass, and so count only towards the family's size.
            ahead = {
                str(place): Claim(gain, gain, seeds, seeds, ROWS)
                for place, gain in enumerate(gains)
                if gain.interval[0] > 0
            }
            in_family[draw] |= any(found.verdict == "helps" for found in judge(ahead, family=60).values())
            alone[draw] |= any(map(helps, ahead.values()))
    print(f"best of 60: helps in {in_family.mean():.1%}; judged without the others, in {alone.mean():.1%}")
    assert in_family.mean() <= 0.05
    assert alone.mean() > 0.2


def test_true_fix_of_four_points_helps_in_nine_draws_of_ten_at_ten_seeds():
    worlds = [World(seed) for seed in range(DRAWS)]
    claims = [list(each.claims(seeds_of(each, true_fix, 10)))[-1] for each in worlds]
    assert np.mean([claim.gain.diff for claim in claims]) == pytest.approx(4, abs=0.1)
    assert np.mean([10 * claim.gain.seeds.value for claim in claims]) == pytest.approx(1, abs=0.1)
    print(f"a true fix: helps in {(found := np.mean(list(map(helps, claims)))):.1%}")
    assert found >= 0.9


def test_simulation_gives_the_intervals_of_a_report(tmp_path):
    world = World(0, count=30)
    seeds, names = seeds_of(world, boundary_noise, 3), np.array(CLASSES)
    for split, gold in zip(("train", "dev", "ood"), (world.gold[0], *world.gold), strict=True):
        rows = {"text": [f"{split}{row}" for row in range(ROWS)], "label": names[gold], "kind": clusters(30)[0]}
        pd.DataFrame(rows).to_csv(tmp_path / f"{split}.csv", index=False)
    (task := tmp_path / "task.toml").write_text(
        f'name = "world"\ntext = "text"\nlabel = "label"\nlabels = {CLASSES}\ntrain = "train.csv"\ndev = "dev.csv"\n'
        '[ood.ood]\npath = "ood.csv"\ncluster = "kind"\n'
    )
    places = pd.DataFrame({"split": np.repeat(["dev", "ood"], ROWS), "id": np.tile(np.arange(ROWS), 2)})
    for seed, (logits, labels) in enumerate(seeds):
        scores = dict(zip((f"score:{name}" for name in CLASSES), special.softmax(np.hstack(logits), 0), strict=True))
        for method, columns in {"erm": scores, "noisy": {"predicted": names[labels.ravel()]}}.items():
            places.assign(**columns).to_csv(file := tmp_path / "given.csv", index=False)
            source = None if method == "erm" else "erm"
            api.score(tmp_path / "out", file, method=method, seed=seed, tasks=task, from_=source)
    (claim,), (verdict,) = world.claims(seeds), report_json(tmp_path / "out")["verdicts"]
    expected = [*claim.gain.interval, *claim.net_gain.interval]
    assert [*verdict["gain_interval"], *verdict["net_gain_interval"]] == pytest.approx(expected, abs=1e-3)
