"""Tries a backbone before any training, for the faults that `transformers` lets pass in silence."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, BertConfig

from bench.backbones import refuse_lfs_pointers
from bench.engine.classifier import Classifier
from bench.engine.encoder import PaddedEncoder, inputs_of
from bench.engine.families import is_decoder
from bench.engine.packed import plain_encoder
from bench.engine.pretrained import load_classifier, load_tokenizer, with_pad_token
from bench.engine.standard_head import whole_head
from bench.engine.tokens import PackedBatch, Tokens, tokenise
from bench.errors import UsageError
from bench.jobs import Backbone

CASED_SHARE = 0.05
PROBES = ["a cat sat on the mat", "no"], ["it is", "so the 2 dogs did not"]
CPU = torch.device("cpu")
Warn = Callable[[str], None]


def check_backbone(
    backbone: Backbone, max_length: int, warn: Warn = lambda _: None, head: str = "bench", *, recomputes: bool = False
) -> None:
    """Download what is missing, once and before any worker starts, and refuse a model that would train wrongly."""
    if not backbone.pretrained:
        check_length(backbone, max_length, BertConfig().max_position_embeddings)
        return
    backbone = replace(backbone, folder=backbone.origin or backbone.folder)
    with explaining(backbone):
        model, tokenizer = fetch(backbone, AutoModel, head == "pretrained", may_lack="pooler.", warn=warn)
        leads_with_cls = tokenizer("a")["input_ids"][:1] == [tokenizer.cls_token_id]
        if model.config.is_encoder_decoder or not (leads_with_cls or is_decoder(model.config.to_dict())):
            raise UsageError(
                f"{backbone.name!r} is neither an encoder with a leading [CLS] token nor a decoder. "
                "Choose a model like BERT or like GPT-2."
            )
        check_length(backbone, max_length, longest_input(model, tokenizer))
        if recomputes and not model.supports_gradient_checkpointing:
            raise UsageError(f"{backbone.name!r} does not support gradient_checkpointing. Use micro_batch instead.")
        if max_length:
            _check_reads_the_end(backbone, plain_encoder(model).eval(), tokenizer, max_length)
        if head == "pretrained":
            fetch(backbone, AutoModelForSequenceClassification, as_saved=True)
        if head != "bench" and not has_a_known_head(load_classifier(backbone), tokenizer):
            raise UsageError(
                f"the classification head of {backbone.name!r} does not read one pooled vector in a form that we "
                "know. Leave out --set head."
            )


@contextmanager
def explaining(backbone: Backbone) -> Iterator[None]:
    """Turns any failure to load or run the model into a message."""
    try:
        yield
    except Exception as error:  # transformers, its tokenizers, safetensors and pickle each raise their own kinds
        refuse_lfs_pointers(backbone.folder)
        if isinstance(error, UsageError | MemoryError):
            raise
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UsageError(
            f"cannot load the model {backbone.name!r}: {reason} Check its files or the network."
        ) from error


def fetch(
    backbone: Backbone, loader: Any, as_saved: bool, may_lack: str | None = None, warn: Warn = lambda _: None
) -> tuple[Any, Any]:
    """The model and its tokenizer, downloaded if need be. Weights whose names start with `may_lack` may be absent."""
    source, revision = (backbone.name, backbone.revision) if backbone.from_hub else (str(backbone.folder), "main")
    options = {"revision": revision, "trust_remote_code": False}
    AutoTokenizer.from_pretrained(source, **options)
    model, loading = loader.from_pretrained(source, dtype=torch.float32, output_loading_info=True, **options)
    if absent := sorted(name for name in loading["missing_keys"] if not (may_lack and name.startswith(may_lack))):
        remedy = "Check that its weights match its config.json" if may_lack else "Name a fine-tuned classifier"
        raise UsageError(
            f"{backbone.name!r} has no weights for {absent[0]} and {len(absent) - 1} more parameters. {remedy}."
        )
    tokenizer, size = load_tokenizer(backbone, as_saved=as_saved), model.config.get_text_config().vocab_size
    # A folder with no vocabulary loads without complaint, and turns every word into [UNK].
    if not size / 2 < len(tokenizer) <= size:
        raise UsageError(
            f"the tokenizer of {backbone.name!r} has {len(tokenizer)} tokens, but its model has {size}. "
            "Put the model's own tokenizer files beside it."
        )
    if _loses_case(tokenizer):
        warn(
            f"the vocabulary of {backbone.name!r} is cased, but its tokenizer turns every text to lower case. If the "
            f'model is cased, put {{"do_lower_case": false}} in {Path(backbone.name, "tokenizer_config.json")}.'
        )
    return with_pad_token(model, backbone), tokenizer


def longest_input(model: Any, tokenizer: Any) -> int:
    """RoBERTa and its kin number their positions from after the padding token's, so 514 of them hold 512 tokens."""
    positions = getattr(model.config, "max_position_embeddings", None) or 0
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    reserved = 0 if (padding := getattr(table, "padding_idx", None)) is None else padding + 1
    return int(min(positions - reserved if positions > 0 else 10**9, tokenizer.model_max_length))


def check_length(backbone: Backbone, max_length: int, limit: int) -> None:
    if max_length > limit:
        raise UsageError(f"{backbone.name!r} reads at most {limit} tokens. Use --set max_length={limit} or less.")


@torch.no_grad()
def has_a_known_head(classifier: Any, tokenizer: Any) -> bool:
    """Whether our encoder and `whole_head` give the classifier's own logits."""
    batch = tokenise(tokenizer, PROBES, 32).take(np.arange(2), CPU)
    theirs = classifier.eval()(**inputs_of(classifier.config, batch)).logits
    try:
        ours = taken_apart(classifier).eval()(batch)["logits"]
    except (AttributeError, RuntimeError):
        return False
    return bool((ours - theirs).norm() <= 1e-3 * theirs.norm())


def taken_apart(classifier: Any) -> Classifier:
    """The classifier itself stays whole."""
    base = copy.copy(classifier.base_model)
    base._modules = dict(base._modules)
    return Classifier(plain_encoder(base), whole_head(classifier))


@torch.no_grad()
def _check_reads_the_end(backbone: Backbone, encoder: PaddedEncoder, tokenizer: Any, max_length: int) -> None:
    encoded = tokenizer("a " * max_length, truncation=True, max_length=max_length, return_special_tokens_mask=True)
    ids, last = np.array(encoded["input_ids"]), np.flatnonzero(~np.array(encoded["special_tokens_mask"], bool))[-1]
    other, taken = ids.copy(), {*tokenizer.all_special_ids, ids[last]}
    other[last] = next(token for token in reversed(range(len(tokenizer))) if token not in taken)

    def batch(ids: Any) -> PackedBatch:
        return Tokens(ids, np.zeros_like(ids), np.array([0, len(ids)])).take(np.arange(1), CPU)

    first, second = encoder(batch(ids)), encoder(batch(other))
    if first.shape != (1, encoder.width) or not first.isfinite().all():
        raise UsageError(f"{backbone.name!r} gives no finite vector of its hidden size. Choose another model.")
    if first.equal(second):
        raise UsageError(
            f"the pooled vector of {backbone.name!r} does not depend on the last token of a text of {max_length} "
            "tokens, so it could not learn from whole texts. Lower max_length, or choose another model."
        )


def _loses_case(tokenizer: Any) -> bool:
    words = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
    cased = [word for word in words if word.isascii() and word.isalpha() and not word.islower()]
    return len(cased) > CASED_SHARE * len(words) and tokenizer.tokenize(min(cased)) == tokenizer.tokenize(
        min(cased).lower()
    )
