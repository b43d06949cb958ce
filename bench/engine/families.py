"""What sets a family of backbones apart, read from the content of its config.json."""

from collections.abc import Mapping
from typing import Any

COMMON_ENCODERS = ("bert", "roberta", "xlm-roberta", "distilbert", "deberta-v2", "modernbert")


def is_decoder(config: Mapping[str, Any]) -> bool:
    """In a decoder a token sees only the tokens before it, so only the last has read the whole text."""
    if config.get("is_encoder_decoder"):
        return False
    if config.get("is_decoder") or (kind := config.get("model_type")) in COMMON_ENCODERS:
        return bool(config.get("is_decoder"))
    from transformers.models.auto import modeling_auto as kinds  # takes seconds

    return kind in kinds.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and kind not in kinds.MODEL_FOR_MASKED_LM_MAPPING_NAMES


def needs_global_attention(config: Mapping[str, Any]) -> bool:
    """Longformer's first token sees only its window, unless it is given global attention."""
    return config.get("model_type") == "longformer"
