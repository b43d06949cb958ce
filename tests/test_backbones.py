import shutil

import pytest
import torch
from conftest import records_in
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel

from bench.engine.pretrained import write_scratch_backbone


def save_model(folder, seed=0):
    torch.manual_seed(seed)
    AutoModel.from_config(AutoConfig.from_pretrained(folder)).half().save_pretrained(folder)


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    write_scratch_backbone(folder, [f"red{number} blue{number} redcue bluecue" for number in range(100)])
    save_model(folder)
    return folder


def test_training_starts_from_the_folders_weights_in_float32(small, model):
    small.run("--model", model, "--set", "lr=1e-9")
    trained = load_file(small.out / "stages" / records_in(small.out)["erm", 0].model_key / "best.safetensors")
    name = "encoder.layer.0.attention.self.query.weight"
    torch.testing.assert_close(trained[f"encoder.model.{name}"], load_file(model / "model.safetensors")[name].float())


def test_model_is_named_by_its_content_and_not_its_path(small, model):
    small.run("--model", model)
    moved = shutil.move(model, model.with_name("moved"))
    assert "Nothing to train" in small.run("--model", moved).err
    save_model(moved, seed=1)
    assert "(1 to train)" in small.run("--model", moved).err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has 5 tokens"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "cannot load the model"),
        (lambda folder: save_file({"other": torch.ones(1)}, folder / "model.safetensors"), "has no weights for"),
    ],
)
def test_unusable_model_stops_the_run_before_training(small, model, damage, message):
    damage(model)
    assert message in small.run("--model", model, status=2).err
    assert not (small.out / "stages").exists()
