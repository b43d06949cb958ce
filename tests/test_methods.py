import math

import pytest
import torch
import torch.nn.functional as F

from bench.methods import REGISTRY, Setup
from bench.methods.core import mixture
from bench.methods.core.bias import annealed, shallow_bias
from bench.methods.core.objective import Batch, Examples
from bench.methods.core.stages import references
from bench.methods.reweight_crt import class_weights

SETUP = Setup("mnli", train_rows=100_000, epochs=3, lr=2e-5)
WIDTH, CLASSES = 8, 3


def objective_of(method):
    return method.plan(SETUP).checkpoint.stage.objective


def make_batch(objective, labels, device="cpu"):
    size = len(labels)
    columns = {column: torch.randn(size, CLASSES).log_softmax(-1) for column in references(objective)}
    if hasattr(objective, "wrong"):
        columns[objective.wrong] = torch.arange(size) % 2 == 0
    state = objective.initial_state(CLASSES)
    columns, state = ({key: value.to(device) for key, value in group.items()} for group in (columns, state))
    return Batch(torch.tensor(labels, device=device), columns, torch.tensor([5, 5, 5], device=device), 0, 1, state)


def backpropagate(name, labels, device):
    torch.manual_seed(0)
    objective = objective_of(REGISTRY[name]())
    head = objective.head(WIDTH, CLASSES).to(device)
    loss = objective.loss(head(torch.randn(len(labels), WIDTH, device=device)), make_batch(objective, labels, device))
    loss.backward()
    return [loss, *(parameter.grad for parameter in head.parameters())]


@pytest.mark.parametrize("labels", [[1], [0, 2] * 20], ids=["one example", "a class missing"])
@pytest.mark.parametrize("name", REGISTRY)
def test_loss_and_gradients_are_finite(name, labels):
    assert all(values.isfinite().all() for values in backpropagate(name, labels, "cpu"))


@pytest.mark.parametrize("name", REGISTRY)
def test_losses_stay_on_their_device_and_read_nothing_back(name):
    # The meta device has no values, so a read raises, as does mixing in a CPU tensor.
    assert all(values.is_meta for values in backpropagate(name, [0, 2] * 20, "meta"))


@pytest.mark.parametrize("method", [REGISTRY["jtt"](lambda_up=1.0), REGISTRY["reweight_crt"]()], ids=["jtt", "crt"])
def test_neutral_weights_give_plain_cross_entropy(method):
    objective, logits = objective_of(method), torch.randn(6, CLASSES)
    batch = make_batch(objective, [0, 1, 2, 0, 0, 1])
    torch.testing.assert_close(objective.loss({"logits": logits}, batch), F.cross_entropy(logits, batch.labels))


def test_class_with_no_training_example_gets_no_weight():
    torch.testing.assert_close(class_weights(torch.tensor([10.0, 30.0, 0.0])), torch.tensor([1.5, 0.5, 0.0]))


def test_penalty_is_averaged_over_blocks_of_32_at_their_real_size():
    pi = torch.randn(76, 5, generator=torch.Generator().manual_seed(0)).softmax(-1)
    blocks = [mixture.router_penalty(rows, 8, "released") for rows in (pi[:32], pi[32:64], pi[64:])]
    torch.testing.assert_close(mixture.blockwise_penalty(pi, 8, "released"), sum(blocks) / 3)


def test_collapsed_router_has_a_zero_gradient_and_not_nan():
    pi = F.one_hot(torch.zeros(32, dtype=torch.long), 5).float().requires_grad_()
    mixture.router_penalty(pi, 8, "released").backward()
    assert pi.grad.eq(0).all()


def test_shift_statistic_shuffles_and_needs_one_block():
    in_runs = F.one_hot(torch.arange(320) // 32, 10).float() * 0.9 + 0.01
    assert mixture.mean_over_full_blocks(in_runs, 0) > 0.8
    assert mixture.shift_statistic(in_runs, 0) < 0.35
    assert mixture.shift_statistic(in_runs[:31], 8) is None


def test_annealing_with_a_single_step():
    assert annealed(0.2, make_batch(objective_of(REGISTRY["erm"]()), [0])) == 1


def test_bias_model_is_uniform_where_it_trained_and_floored_elsewhere():
    stage = shallow_bias(SETUP).stage
    columns = {stage.logits: torch.tensor([[50.0, 0.0]] * 3), stage.seen: torch.tensor([True, False, False])}
    log_probs, diagnostics = stage.compute(Examples(torch.tensor([0, 0, 1]), columns))
    torch.testing.assert_close(log_probs[:2], torch.tensor([[math.log(0.5)] * 2, [0, math.log(1e-8)]]))
    assert diagnostics == {"bias_accuracy": 50, "bias_confident_share": 100}


@pytest.mark.parametrize(
    ("task", "rows", "subset"), [("mnli", 392_702, 2000), ("qqp", 363_846, 500), ("toy", 4000, 400)]
)
def test_shallow_model_has_its_published_recipe_and_shrinks_with_the_data(task, rows, subset):
    shallow = shallow_bias(Setup(task, rows, epochs=10, lr=2e-5)).stage.seen.stage
    assert (shallow.subset, shallow.epochs, shallow.batch_size, shallow.lr) == (subset, 5, 32, pytest.approx(5e-5))


@pytest.mark.parametrize(
    ("task", "experts", "weight"), [("mnli", 10, 0.5), ("qqp", 15, 1), ("fever", 10, 1), ("x", 10, 0.5)]
)
def test_mos_defaults_are_the_published_ones(task, experts, weight):
    assert REGISTRY["mos"].default(task).config == {
        "experts": experts,
        "lambda": weight,
        "ell": 8,
        "penalty": "released",
    }


def drive(method, budget, merit):
    """The distinct configurations that a search tries, and its winner."""
    search, tried = method.search(method.space(SETUP), budget), []
    try:
        options = next(search)
        while True:
            tried += options
            options = search.send([merit(option) for option in options])
    except StopIteration as end:
        return list(dict.fromkeys(tried)), end.value


def test_mos_search_follows_the_papers_two_stages():
    # L_C and L_R on QQP, from Table 1 of Honda et al. (2024).
    losses = {
        (5, 0): (0.378, 0.299),
        (10, 0): (0.415, 0.505),
        (15, 0): (0.253, 0.245),
        (15, 0.5): (0.333, 0.010),
        (15, 1): (0.332, 0.003),
    }

    def merit(mos):
        return mos.merit(dict(zip(("L_C", "L_R"), losses[mos.experts, mos.lambda_], strict=True)))

    tried, winner = drive(REGISTRY["mos"](), 5, merit)
    assert sorted((mos.experts, mos.lambda_) for mos in tried) == list(losses)
    assert (winner.experts, winner.lambda_) == (15, 1)


@pytest.mark.parametrize("budget", [2, 3, 4, 5, 50])
@pytest.mark.parametrize(
    ("name", "whole"), [("mos", 5), ("jtt", 8), ("confreg", 5), ("groupdro_label", 3), ("reweight_crt", 3)]
)
def test_searches_use_their_budget_and_can_return_the_default(name, whole, budget):
    default = REGISTRY[name]()
    tried, winner = drive(default, budget, lambda option: float(option == default))
    assert len(tried) == min(budget, whole)
    assert winner == default


def test_jtt_does_not_search_an_epoch_that_erm_never_reaches():
    assert REGISTRY["jtt"].space(Setup("toy", 100, epochs=1, lr=1e-3))["identifier_epochs"] == [1]
