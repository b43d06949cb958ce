import pytest
from transformers import BertConfig

from bench.errors import UsageError
from bench.profiles import PROFILES
from bench.runners.resources import Request, Resources, training_bytes


@pytest.fixture
def machine(monkeypatch):
    def pretend(cores=16, gigabytes=64, cards=0):
        monkeypatch.setattr("bench.runners.resources.machine_size", lambda: (cores, gigabytes * 2**30))
        monkeypatch.setattr("torch.cuda.device_count", lambda: cards)

    return pretend


@pytest.mark.parametrize(
    ("cards", "options", "expected"),
    [
        (0, {}, Resources(8, 2, 0)),
        (0, {"threads": 4}, Resources(4, 4, 0)),
        (0, {"workers": 2}, Resources(2, 8, 0)),
        (0, {"local": True}, Resources(1, 16, 0)),
        (2, {}, Resources(2, 8, 1)),
        (2, {"gpus": 0.5}, Resources(4, 4, 0.5)),
        (2, {"gpus": 0}, Resources(8, 2, 0)),
    ],
)
def test_dividing_the_machine(machine, cards, options, expected):
    machine(cards=cards)
    assert Request(**options).divide(1e9) == expected


@pytest.mark.parametrize(("cards", "options"), [(0, {"gpus": 1}), (1, {"workers": 2})])
def test_request_for_absent_gpus_fails_at_once(machine, cards, options):
    machine(cards=cards)
    with pytest.raises(UsageError, match=f"do not fit the {cards} GPU"):
        Request(**options)


@pytest.mark.parametrize(("gigabytes", "workers"), [(8, 1), (24, 1), (64, 4)])
def test_bert_base_gets_only_the_workers_that_fit_in_memory(machine, gigabytes, workers):
    machine(gigabytes=gigabytes)
    assert Request().divide(training_bytes(BertConfig(), PROFILES["paper"].recipe)).workers == workers
