"""Tokenizers and encoder weights from `transformers`, with checks for the failures that it lets pass in silence."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertConfig, BertTokenizer

from bench.errors import UsageError
from bench.jobs import Backbone

SCRATCH_VOCABULARY = 8000

# Its load report lists the unused pretraining heads on every load; `check_backbone` covers what matters.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def write_scratch_backbone(folder: Path, texts: Iterable[str]) -> None:
    """A one-layer BERT over the commonest words. WordPiece training is avoided, as it breaks ties at random."""
    blank = BertTokenizer()
    backend = blank.backend_tokenizer
    counts = Counter(
        word
        for text in texts
        for word, _ in backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text))
    )
    vocabulary = blank.get_vocab()
    for word in sorted(counts, key=lambda word: (-counts[word], word))[:SCRATCH_VOCABULARY]:
        vocabulary[word] = len(vocabulary)
    BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    BertConfig(
        vocab_size=len(vocabulary), hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
    ).save_pretrained(folder)


def load_tokenizer(backbone: Backbone) -> Any:
    # Without split_special_tokens, the characters "[SEP]" in someone's text would act as the separator.
    return AutoTokenizer.from_pretrained(backbone.folder, split_special_tokens=True)


def load_config(backbone: Backbone) -> Any:
    return AutoConfig.from_pretrained(backbone.folder)


def load_model(backbone: Backbone) -> Any:
    """In float32, whatever the checkpoint holds. A scratch model draws its weights from torch's generator."""
    if backbone.pretrained:
        return AutoModel.from_pretrained(backbone.folder, dtype=torch.float32)
    return AutoModel.from_config(load_config(backbone))


def check_backbone(backbone: Backbone, max_length: int) -> None:
    """Download what is missing, once and before any worker starts, and refuse a model that would train wrongly."""
    if not backbone.pretrained:
        _check_length(backbone, max_length, BertConfig().max_position_embeddings)
        return
    source, revision = (
        (backbone.name, backbone.revision) if backbone.from_hub else (str(backbone.origin or backbone.folder), "main")
    )
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)
        model, loading = AutoModel.from_pretrained(
            source, revision=revision, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UsageError(
            f"cannot load the model {backbone.name!r}: {reason} Check its files or the network."
        ) from error
    if model.config.is_encoder_decoder or tokenizer("a")["input_ids"][0] != tokenizer.cls_token_id:
        raise UsageError(f"{backbone.name!r} is not an encoder with a leading [CLS] token. Choose a BERT-like model.")
    if absent := sorted(name for name in loading["missing_keys"] if not name.startswith("pooler.")):
        raise UsageError(
            f"{backbone.name!r} has no weights for {absent[0]} and {len(absent) - 1} more parameters. "
            "Check that its weights match its config.json."
        )
    # A folder with no vocabulary loads without complaint, and turns every word into [UNK].
    if not model.config.vocab_size / 2 < len(tokenizer) <= model.config.vocab_size:
        raise UsageError(
            f"the tokenizer of {backbone.name!r} has {len(tokenizer)} tokens, but its model has "
            f"{model.config.vocab_size}. Put the model's own tokenizer files beside it."
        )
    positions = getattr(model.config, "max_position_embeddings", max_length)
    _check_length(backbone, max_length, min(positions, tokenizer.model_max_length))


def _check_length(backbone: Backbone, max_length: int, limit: int) -> None:
    if max_length > limit:
        raise UsageError(f"{backbone.name!r} reads at most {limit} tokens. Use --set max_length={limit} or less.")
