"""Reference values for the formulas, through the code that training and scoring use."""

import json

import numpy as np
import pytest
import torch
from conftest import shared_file

from bench.methods import REGISTRY, Setup
from bench.methods.core import mixture
from bench.methods.core.bias import annealed
from bench.methods.core.objective import Batch, Examples
from bench.methods.mos import classification_loss
from bench.methods.reweight_crt import class_weights
from bench.results import scoring
from bench.tasks import builtin_tasks, read_task_file
from bench.tasks.labels import label_space

SECTIONS = {"1.2", "2.3", "3.2", "3.3", "3.4", "3.8", "3.9"}
SETUP = Setup("mnli", train_rows=1000, epochs=3, lr=1e-3)


def floats(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def batch(labels=(), columns=None, counts=(), step=0, total_steps=1, state=None):
    return Batch(torch.tensor(labels), columns or {}, torch.tensor(counts), step, total_steps, state or {})


def objective_of(method, **config):
    return REGISTRY[method](**config).plan(SETUP).checkpoint.stage.objective


def mixture_outputs(given):
    return {name: floats(given[name]) for name in ("router_logits", "expert_logits")}


def loss_and_gradients(objective, outputs, examples):
    loss = objective.loss(outputs, examples)
    loss.backward()
    return {"loss": loss, **{f"grad_{name}": values.grad for name, values in outputs.items()}}


def mos_mixture(name, given):
    outputs = mixture_outputs(given)
    probs = REGISTRY["mos"]().plan(SETUP).scores(outputs)
    return {"probs": probs, "L_C": classification_loss(outputs, torch.tensor(given["labels"]))}


def post_hoc_rule(name, given):
    scores = REGISTRY[name]().plan(SETUP).scores(mixture_outputs(given)).detach().numpy()
    return {"scores": scores, "predictions": scoring.decide(scores, range(scores.shape[1]))}


def mos_head(name, given):
    experts, hidden = given["experts"], floats(given["h"])
    head = objective_of("mos", experts=len(experts)).head(hidden.shape[1], len(experts[0]["out_bias"])).double()
    weights = {key: floats([expert[key] for expert in experts]) for key in experts[0]}
    weights |= {f"dense.{part}": weights.pop(f"dense_{part}").flatten(0, 1) for part in ("weight", "bias")}
    head.load_state_dict(weights | {f"router.{key.replace('_', '.')}": floats(v) for key, v in given["router"].items()})
    outputs = head(hidden)
    return {"router_probs": mixture.routes(outputs), "probs": mixture.routed(outputs)}


def penalty(name, given):
    logits = floats(given["router_logits"])
    value = mixture.blockwise_penalty(logits.softmax(-1), given["l"], name.split("_")[1])
    value.backward()
    return {"L_R": value, "grad_router_logits": logits.grad}


def mos_total_loss(name, given):
    objective = objective_of("mos", lambda_=given["lambda"], ell=given["l"])
    return loss_and_gradients(objective, mixture_outputs(given), batch(given["labels"]))


def shift_statistic(name, given):
    pi = floats(given["router_logits"]).detach().softmax(-1)
    return {"statistic": mixture.mean_over_full_blocks(pi, given["l"], given["block_size"])}


def collapse(name, given):
    task_name, split, columns, numbering = {
        "hans_collapse": ("mnli", "hans", ["contradiction", "entailment", "neutral"], ["non-entailment", "entailment"]),
        "fever_no_collapse": ("fever", "symmetric_v1", *[["REFUTES", "SUPPORTS", "NOT ENOUGH INFO"]] * 2),
    }[name]
    task = read_task_file(builtin_tasks()[task_name])
    space = label_space(task.labels, task.ood[split].merge, numbered=True)
    scores = np.array(given["scores"])[:, [columns.index(label) for label in task.labels]]
    predicted = scoring.decide(scores, space.of_class)
    gold = np.array([space.names.index(numbering[label]) for label in given["labels"]])
    return {
        "predictions": [numbering.index(space.names[index]) for index in predicted],
        "accuracy": scoring.accuracy(predicted, gold) / 100,
    }


def anneal_schedule(name, given):
    steps = given["total_steps"]
    return {"a": [annealed(given["alpha"], batch(step=step, total_steps=steps)) for step in range(steps)]}


def confreg(name, given):
    objective = objective_of("confreg", alpha=given.get("alpha", 1.0))
    columns = {
        objective.teacher_logits: floats(given["teacher_probs"]).detach().log(),
        objective.bias_log_probs: floats(given["bias_probs"]).detach().log(),
    }
    examples = batch(given["labels"], columns, step=given.get("step", 0), total_steps=given.get("total_steps", 1))
    outputs = {"logits": floats(given["logits"])}
    return {"targets": objective.targets(examples), **loss_and_gradients(objective, outputs, examples)}


def groupdro(name, given):
    objective = objective_of("groupdro_label", eta=given["eta"])
    state = {key: value.double() for key, value in objective.initial_state(given["n_groups"]).items()}
    steps, weights = [], []
    for logits, labels in zip(given["logits"], given["labels"], strict=True):
        steps.append(loss_and_gradients(objective, {"logits": floats(logits)}, batch(labels, state=state)))
        weights.append(state["log_q"].exp())
    losses = torch.stack([step["loss"] for step in steps])
    return {"q": torch.stack(weights), "loss": losses, "grad_logits_last_step": steps[-1]["grad_logits"]}


def jtt(name, given):
    objective = objective_of("jtt", lambda_up=given["lambda_up"])
    error_set = objective.wrong.stage
    identifier = Examples(torch.tensor(given["labels"]), {error_set.logits: floats(given["identifier_logits"])})
    examples = batch(given["labels"], {objective.wrong: error_set.compute(identifier)[0]})
    return loss_and_gradients(objective, {"logits": floats(given["logits"])}, examples)


def class_reweight(name, given):
    examples = batch(given["labels"], counts=given["class_counts"])
    results = loss_and_gradients(objective_of("reweight_crt"), {"logits": floats(given["logits"])}, examples)
    return {"class_weights": class_weights(examples.class_counts.double()), **results}


CASES = {
    "mos_mixture": mos_mixture,
    "mos_mixture_alt": mos_mixture,
    "mos_uniform": post_hoc_rule,
    "mos_argmin": post_hoc_rule,
    "mos_head": mos_head,
    **{
        f"penalty_released_{case}": penalty
        for case in ("l0", "l1", "l2", "one_left", "none_left", "l_over_batch", "ties", "collapsed")
    },
    **{f"penalty_published_{case}": penalty for case in ("l0", "l2", "one_left", "ties", "collapsed")},
    "mos_total_loss": mos_total_loss,
    "shift_statistic": shift_statistic,
    "hans_collapse": collapse,
    "fever_no_collapse": collapse,
    "anneal_schedule": anneal_schedule,
    "confreg": confreg,
    "confreg_annealed_mid": confreg,
    "confreg_annealed_end": confreg,
    "groupdro_three_steps": groupdro,
    "jtt": jtt,
    "class_reweight": class_reweight,
}


@pytest.fixture(scope="module")
def oracle():
    return {case["id"]: case for case in json.loads(shared_file("spec/oracle.json").read_text())["cases"]}


def test_every_case_of_the_implemented_methods_is_checked(oracle):
    assert {name for name, case in oracle.items() if case["section"] in SECTIONS} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_case(oracle, name):
    case = oracle[name]
    results = CASES[name](name, case["inputs"])
    for key, expected in case["expected"].items():
        got = results[key].detach() if torch.is_tensor(results[key]) else results[key]
        np.testing.assert_allclose(got, expected, **case["tolerance"], err_msg=key)
