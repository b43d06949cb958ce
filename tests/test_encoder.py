import pytest
import torch
from transformers import AutoModel, BertConfig, DistilBertConfig, RobertaConfig

from bench.engine.encoder import PackedBert, build_encoder
from bench.engine.pretrained import load_tokenizer, write_scratch_backbone
from bench.engine.tokens import Tokens, write_tokens
from bench.jobs import Backbone

FIRST = ["a b c d e f g", "b", "c d", "g f e d c b a " * 3]
SECOND = ["d", "e f g a", "", "a b"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
# A wide initialisation makes attention sharp, so that a wrong mask or position shows.
SHAPE = {"vocab_size": 12, "hidden_size": 16, "num_attention_heads": 2, "initializer_range": 0.3, "pad_token_id": 0}
CONFIGS = {
    "bert-1": BertConfig(**SHAPE, num_hidden_layers=1, intermediate_size=32),
    "bert-3": BertConfig(**SHAPE, num_hidden_layers=3, intermediate_size=32),
    "distilbert": DistilBertConfig(**SHAPE, num_hidden_layers=2, hidden_dim=32),
    "roberta": RobertaConfig(**SHAPE, num_hidden_layers=2, intermediate_size=32, type_vocab_size=1),
}


@pytest.fixture
def tokenizer(tmp_path):
    write_scratch_backbone(tmp_path, FIRST)
    return load_tokenizer(Backbone("scratch", "", tmp_path, pretrained=False))


def pack(folder, tokenizer, columns, rows, device="cpu", max_length=16):
    write_tokens(folder, tokenizer, columns, max_length)
    return Tokens.open(folder).take(torch.tensor(rows).numpy(), torch.device(device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [[2, 0, 3, 1], [1]])
@pytest.mark.parametrize("name", CONFIGS)
def test_outputs_and_gradients_match_transformers(tmp_path, tokenizer, name, rows, device):
    torch.manual_seed(0)
    model = AutoModel.from_config(CONFIGS[name]).to(device).eval()
    encoder = build_encoder(model)
    assert isinstance(encoder, PackedBert) == name.startswith("bert")
    padded = tokenizer(
        *([column[row] for row in rows] for column in (FIRST, SECOND)),
        padding="max_length",
        truncation=True,
        max_length=16,
        return_tensors="pt",
        return_token_type_ids=name.startswith("bert"),
    ).to(device)
    ours = encoder(pack(tmp_path, tokenizer, [FIRST, SECOND], rows, device))
    theirs = model(**padded).last_hidden_state[:, 0]
    direction = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(hidden, list(model.parameters()), direction) for hidden in (ours, theirs)]
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dropout", ["attention_probs_dropout_prob", "hidden_dropout_prob"])
def test_each_dropout_acts_in_training_only(tmp_path, tokenizer, dropout):
    rates = {"attention_probs_dropout_prob": 0.0, "hidden_dropout_prob": 0.0, dropout: 0.5}
    encoder = build_encoder(AutoModel.from_config(BertConfig(**SHAPE, num_hidden_layers=1, **rates)))
    batch = pack(tmp_path, tokenizer, [FIRST, SECOND], [0, 1, 2, 3])
    assert not torch.equal(encoder.train()(batch), encoder(batch))
    assert torch.equal(encoder.eval()(batch), encoder(batch))


def test_packed_encoder_stays_on_its_device(tmp_path, tokenizer):
    encoder = build_encoder(AutoModel.from_config(CONFIGS["bert-3"])).to("meta")
    assert encoder(pack(tmp_path, tokenizer, [FIRST, SECOND], [0, 1], "meta")).is_meta


def test_pair_has_segments_and_loses_the_end_of_its_longer_text(tmp_path, tokenizer):
    batch = pack(tmp_path, tokenizer, [["a b"], ["c d e f g"]], [0], max_length=8)
    assert tokenizer.convert_ids_to_tokens(batch.ids) == ["[CLS]", "a", "b", "[SEP]", "c", "d", "e", "[SEP]"]
    assert batch.segments.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]


def test_separator_typed_in_a_text_stays_text(tmp_path, tokenizer):
    batch = pack(tmp_path, tokenizer, [["a [SEP] b"]], [0])
    assert batch.ids.tolist().count(tokenizer.sep_token_id) == 1
