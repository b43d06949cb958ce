"""The measures, the placebo and the verdicts, against values worked out by hand and in seeded simulations."""

from itertools import combinations, groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from bench.results import comparisons, scoring, statistics, verdicts
from bench.results.metrics import METRICS, accuracy
from bench.results.placebo import Placebo, ScoredSplit, shift, threshold_curve
from bench.results.scoring import auroc


def two_classes(probabilities, gold):
    first = np.array(probabilities)
    return ScoredSplit(np.log([first, 1 - first]), np.array(gold), [0, 1])


DEV = two_classes([0.9, 0.8, 0.7, 0.6, 0.4, 0.3, 0.2, 0.1], [0, 0, 0, 0, 1, 1, 1, 1])
SPLIT = two_classes([0.95, 0.85, 0.8, 0.72, 0.62, 0.9], [0, 1, 1, 1, 1, 1])


def placebo_of(predicted, dev=DEV):
    counts = scoring.count(np.array(predicted), dev.gold, len(dev.log_scores))
    return Placebo.fit(dev, counts.predicted.tolist(), accuracy(counts))


@pytest.mark.parametrize(
    ("predicted", "dilution", "expected"),
    [([0, 0, 0, 1, 1, 1, 1, 1], 0, 100 / 3), ([0, 0, 1, 1, 0, 1, 1, 1], 2 / 3, 50)],
)
def test_cases_by_hand(predicted, dilution, expected):
    placebo = placebo_of(predicted)
    assert placebo.offsets[0] - placebo.offsets[1] == pytest.approx(-0.626381, abs=1e-6)
    assert [accuracy(split.counts(placebo.offsets)) for split in (DEV, SPLIT)] == pytest.approx([87.5, 100 / 3])
    assert (placebo.dilution, placebo.score(SPLIT, "accuracy")) == pytest.approx((dilution, expected))
    assert auroc(SPLIT.log_scores.T, SPLIT.gold, [0, 1]) == 100


def test_guessing_counts_only_where_it_helps_the_metric():
    placebo = placebo_of([0, 0, 1, 1, 0, 1, 1, 1])
    # Shifted, the recalls are 1 and 1/5. A guess has 3/8 and 5/8, whose mean of 50 is lower.
    assert placebo.score(SPLIT, "balanced_accuracy") == pytest.approx(60)
    # Mixed, 7/12 and 29/12 are right, of 19/6 and 17/6 answers. The shifted baseline alone has 33.3.
    assert placebo.score(SPLIT, "macro_f1") == pytest.approx(50 * (7 / 6 / (1 + 19 / 6) + 29 / 6 / (5 + 17 / 6)))
    assert placebo.score(DEV, "accuracy") == 87.5


def test_baseline_is_its_own_placebo_and_so_is_a_method_with_one_label():
    assert placebo_of(DEV.gold).score(SPLIT, "accuracy") == pytest.approx(100 / 6)
    constant = placebo_of([1] * 8)
    assert (constant.offsets[0], constant.score(SPLIT, "accuracy")) == (-np.inf, pytest.approx(500 / 6))


def test_guesses_and_shifted_answers_are_merged_after_the_argmax():
    dev = ScoredSplit(np.log(np.eye(3) * 0.7 + 0.1), np.arange(3), [0, 1, 2])
    merged = ScoredSplit(np.log([[0.4], [0.3], [0.3]]), np.array([1]), [0, 1, 1])
    assert placebo_of([0, 1, 2], dev).score(merged, "accuracy") == 0
    assert placebo_of([1, 2, 0], dev).score(merged, "accuracy") == pytest.approx(200 / 3)


@given(st.integers(2, 6), st.integers(0, 1000))
def test_shift_gives_each_class_its_count(classes, seed):
    random = np.random.default_rng(seed)
    scores = random.normal(size=(classes, 300))
    wanted = np.bincount((scores + random.normal(0, 2, (classes, 1))).argmax(0), minlength=classes)
    found = (scores + shift(scores, wanted.tolist())[:, None]).argmax(0)
    assert np.bincount(found, minlength=classes).tolist() == wanted.tolist()


def test_shift_ends_where_ties_prevent_a_match():
    assert shift(np.zeros((3, 10)), [3, 3, 4]).tolist() == [0, 0, 0]


def test_threshold_curve_runs_from_one_constant_answer_to_the_other():
    curve = threshold_curve([{"dev": DEV, "x": SPLIT}], {"dev": "accuracy", "x": "accuracy"}, points=30)
    assert [score for score, _ in groupby(curve["dev"])] == [50, 62.5, 75, 87.5, 100, 87.5, 75, 62.5, 50]
    assert [curve["x"][0], curve["x"][16], curve["x"][-1]] == pytest.approx([500 / 6, 100 / 6, 100 / 6])


def test_measures_by_hand_leave_out_a_label_that_no_example_has():
    answers = scoring.Answers(np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 0, 2, 1, 0]))
    score = scoring.split_score(answers, "abc", [0, 1, 2], stage="")
    assert (score.balanced_accuracy, score.macro_f1) == pytest.approx((62.5, 50 * (3 / 4 + 2 / 3)))
    assert (score.auroc, score.gold) == (None, {"a": 4, "b": 2, "c": 0})
    assert [scoring.best_constant([4, 2, 0], metric) for metric in METRICS] == pytest.approx([200 / 3, 50, 40, 0])


@given(st.lists(st.integers(0, 3), min_size=2, max_size=40), st.integers(0, 1000))
def test_auroc_is_the_mean_over_pairs_of_labels_with_ties_and_merges(gold, seed):
    gold, scores = np.array(gold), np.random.default_rng(seed).integers(4, size=(len(gold), 5)).astype(float)
    by_label = np.column_stack([scores[:, :3], scores[:, 3:].max(1)])
    areas = []
    for first, second in combinations(np.unique(gold), 2):
        ours, theirs = ((by_label[:, first] - by_label[:, second])[gold == label] for label in (first, second))
        areas.append(100 * stats.mannwhitneyu(ours, theirs).statistic / len(ours) / len(theirs))
    found = auroc(scoring.log_scores(special.softmax(scores, axis=1)), gold, [0, 1, 2, 3, 3])
    assert found == (pytest.approx(np.mean(areas)) if areas else None)


@pytest.mark.parametrize(
    ("effect", "spreads", "alpha", "seeds"),
    [(1, [1, 1], 0.05, 17), (-1, [1], 0.05, 10), (1.85, [1, 1], 0.005, 10), (0, [1], 0.05, None), (1, [0], 0.05, None)],
)
def test_seeds_needed_match_the_tables_of_power(effect, spreads, alpha, seeds):
    assert statistics.seeds_needed(effect, spreads, alpha) == seeds


def judged(base, methods, **options):
    """`methods` holds each one's scores and those of its placebo, or None."""
    tests = comparisons.family({(name, ""): statistics.welch(scores, base) for name, (scores, _) in methods.items()})
    claims = {
        name: verdicts.Claim(
            tests[name, ""],
            [np.std(scores, ddof=1), np.std(base, ddof=1)],
            [] if placebo is None else list(zip(scores, placebo, base, strict=True)),
        )
        for name, (scores, placebo) in methods.items()
    }
    return verdicts.judge(claims, **{"signal": True, **options})


BASE = [49, 50, 51, 50]
HIGH = [59, 61, 60, 60]
CLAIMS = {
    "helps": (HIGH, BASE),
    "hurts": ([39, 41, 40, 40], BASE),
    "placebo": (HIGH, [55, 62, 54, 61]),
    "unchecked": (HIGH, None),
    "unresolved": ([50, 52, 51, 51], BASE),
}


def test_each_verdict_and_their_order():
    assert {name: verdict.verdict for name, verdict in judged(BASE, CLAIMS).items()} == {name: name for name in CLAIMS}
    assert {verdict.verdict for verdict in judged(BASE, CLAIMS, signal=False).values()} == {"no signal"}
    assert judged(BASE, CLAIMS, at_chance={"helps"})["helps"].verdict == "unchecked"
    # Beating a placebo that lost ground is no gain, and a small net gain that is certain still is one.
    assert judged(BASE, {"m": (BASE, [40, 40, 42, 41])})["m"].verdict == "unresolved"
    assert judged(BASE, {"m": (HIGH, [58, 60.1, 59, 58.9])})["m"].verdict == "helps"


def test_p_is_the_larger_of_two_and_holm_counts_those_that_have_one():
    found = judged(BASE, CLAIMS)
    expected = max(stats.ttest_ind(HIGH, BASE, equal_var=False).pvalue, stats.ttest_rel(HIGH, BASE).pvalue)
    assert (found["helps"].p, found["helps"].p_holm) == pytest.approx((expected, 4 * expected))
    assert (found["unchecked"].p, found["helps"].seeds_needed) == (None, None)
    assert (found["placebo"].gain, found["placebo"].placebo_gain, found["placebo"].net_gain) == (10, 8, 2)


def test_resolved_gain_with_a_doubtful_net_gain_needs_the_seeds_of_the_net_gain():
    placebo = [44, 62, 46, 60]
    verdict = judged(BASE, {"m": (HIGH, placebo)})["m"]
    needed = statistics.seeds_needed(7, [np.std(np.subtract(HIGH, placebo), ddof=1)], 0.05)
    assert (verdict.verdict, verdict.seeds_needed, needed > 4) == ("unresolved", needed, True)


class World:
    """Three classes, and a split with two labels on which a shortcut lifts class 0. Seeds differ in that lift."""

    ROWS, LIFT, SPREAD = 600, 2.0, 0.25

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.classes = [random.integers(3, size=self.ROWS) for _ in range(2)]
        self.shared = [2.5 * np.eye(3)[:, gold] + random.normal(size=(3, self.ROWS)) for gold in self.classes]

    def model(self, mended=0.0):
        dev, ood = (logits + self.random.normal(0, 0.3, logits.shape) for logits in self.shared)
        ood[0] += self.random.normal(self.LIFT - mended, self.SPREAD)
        return ScoredSplit(dev, self.classes[0], [0, 1, 2]), ScoredSplit(ood, np.minimum(self.classes[1], 1), [0, 1, 1])

    def answers(self, model, offsets=(0, 0, 0), dilution=0.0):
        """The counts on dev and on the split, of the model with its logits shifted and some answers guessed."""
        chosen = [(split.log_scores + np.array(offsets)[:, None]).argmax(0) for split in model]
        guesses = [self.random.choice(chosen[0], self.ROWS) for _ in model]
        mixed = [
            np.where(self.random.random(self.ROWS) < dilution, *pair) for pair in zip(guesses, chosen, strict=True)
        ]
        return [
            scoring.count(np.take(split.label_of_class, given), split.gold, 3)
            for split, given in zip(model, mixed, strict=True)
        ]

    def scores(self, seeds, mended=0.0):
        return [accuracy(self.answers(self.model(mended))[1]) for _ in range(seeds)]

    def verdict(self, seeds, *, retrained, mended=0.0, **change):
        rows = []
        for baseline in (self.model() for _ in range(seeds)):
            dev, ood = self.answers(self.model(mended) if retrained else baseline, **change)
            placebo = Placebo.fit(baseline[0], dev.predicted.tolist(), accuracy(dev))
            rows.append((accuracy(ood), placebo.score(baseline[1], "accuracy"), accuracy(self.answers(baseline)[1])))
        scores, _, base = zip(*rows, strict=True)
        (test,) = comparisons.family(
            {("m", ""): (statistics.welch if retrained else statistics.paired)(scores, base)}
        ).values()
        return verdicts.judge({"m": verdicts.Claim(test, [], rows)}, signal=True)["m"].verdict, test


DRAWS = 200


@pytest.mark.parametrize("retrained", [False, True], ids=["the baseline itself", "another seed"])
@pytest.mark.parametrize(("shifted", "diluted"), [(1, 0), (0, 1), (1, 1)], ids=["shift", "dilution", "both"])
def test_shift_or_dilution_helps_in_at_most_one_draw_of_twenty(shifted, diluted, retrained):
    found = []
    for world in map(World, range(DRAWS)):
        world.LIFT = 4.0  # the baseline is below chance, so that guessing is a gain
        change = {
            "offsets": shifted * world.random.normal(0, 1.5, 3),
            "dilution": diluted * world.random.uniform(0, 0.8),
        }
        found.append(world.verdict(5, retrained=retrained, **change))
    helps = np.mean([verdict == "helps" for verdict, _ in found])
    fooled = np.mean([test.significant and test.comparison.diff > 0 for _, test in found])
    print(f"helps in {helps:.1%} of {DRAWS} draws; the plain test finds a gain in {fooled:.1%}")
    assert helps <= 0.05
    assert fooled > 0.2


def test_true_fix_of_twice_the_spread_helps_in_most_draws_at_ten_seeds():
    mended, world = 2.3 * World.SPREAD, World(0)  # the noise of single rows adds to the spread
    plain, fixed = world.scores(400), world.scores(400, mended)
    assert (np.mean(fixed) - np.mean(plain)) / np.std(plain, ddof=1) == pytest.approx(2, abs=0.2)
    helps = np.mean([World(seed).verdict(10, retrained=True, mended=mended)[0] == "helps" for seed in range(100)])
    print(f"helps in {helps:.0%} of 100 draws")
    assert helps > 0.5
