"""Resolves `--model` to a folder and to a revision that keys can hash."""

import json
import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.code.built_in import training_edits
from bench.engine.families import is_decoder, needs_global_attention
from bench.errors import UsageError
from bench.hashing import key_of, sha256_of
from bench.jobs import Backbone
from bench.profiles import PROFILES, SCRATCH
from bench.spec.recipe import Recipe
from bench.spec.run import CASES, RunSpec
from bench.spec.values import one_of

SCRATCH_REVISION = "scratch-1"
MODEL_FILES = (".json", ".txt", ".model", ".safetensors", ".bin")
CONFIG, TOKENIZER_CONFIG = "config.json", "tokenizer_config.json"
LFS_POINTER = b"version https://git-lfs"
TRUNCATES_LEFT = re.compile(rb'"truncation_side":\s*"left"|"truncation":\s*\{\s*"direction":\s*"Left"')
RATES = ((1e5, 3e-3), (2e6, 2e-4), (15e6, 1e-4), (60e6, 5e-5), (200e6, 2e-5), (math.inf, 1e-5))
"""The learning rate for a backbone with up to so many weights in its layers. The profiles' backbones get their own."""
LORA_FACTOR, HIGHEST_LORA_RATE = 10, 1e-3


def resolve_backbone(name: str, commit: str | None = None, case: str | None = None) -> Backbone:
    """For a hub model this downloads the configuration only."""
    return replace(_resolved(name, commit), case=case and one_of("choice", CASES)("--case", case))


def recipe_for(spec: RunSpec, backbone: Backbone) -> Recipe:
    """A profile's learning rate suits its own backbone only, so another gets the rate for its size and kind."""
    if not spec.model or backbone.name == PROFILES[spec.profile or ""].backbone or spec.pins("lr"):
        return spec.recipe
    if not backbone.pretrained:
        return replace(spec.recipe, lr=RATES[0][1])
    width, layers = shape_of(backbone)
    rate = next(rate for most, rate in RATES if 12 * layers * width**2 <= most)
    if spec.recipe.lora:
        rate = max(rate, round(min(LORA_FACTOR * rate, HIGHEST_LORA_RATE), 12))
    return replace(spec.recipe, lr=rate)


def shape_of(backbone: Backbone) -> tuple[int, int]:
    """Its width and its number of layers."""
    config = read_config(backbone)
    config = config.get("text_config") or config
    layers = config.get("num_hidden_layers") or config.get("n_layers") or config.get("n_layer") or 12
    return config.get("hidden_size") or config.get("dim") or config.get("n_embd") or 768, layers


def _resolved(name: str, commit: str | None) -> Backbone:
    if name == SCRATCH:
        return Backbone(name, SCRATCH_REVISION, Path(), pretrained=False)
    if (folder := Path(name).expanduser()).is_dir():
        folder = _encoder_folder(folder)
        if not (folder / CONFIG).is_file():
            raise UsageError(f"{folder} has no {CONFIG}. Name a folder written by transformers' save_pretrained.")
        revision = key_of([(path.name, sha256_of(path)) for path in model_files(folder)])
        return _with_fixes(Backbone(name, revision, folder.resolve()))

    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    pinned = {profile.backbone: profile.revision for profile in PROFILES.values()}
    try:
        snapshot = Path(hf_hub_download(name, CONFIG, revision=commit or pinned.get(name))).parent
    except (OSError, ValueError) as error:
        raise UsageError(
            f"the model {name!r} is not a folder, and the Hugging Face hub did not supply it "
            f"({str(error).strip().splitlines()[0]}). Check the name and the network, or name a model's folder."
        ) from error
    backbone = Backbone(name, snapshot.name, snapshot, from_hub=True)
    if name in pinned:
        return backbone
    with suppress(OSError, EntryNotFoundError):  # many models have no such file
        hf_hub_download(name, TOKENIZER_CONFIG, revision=snapshot.name)
    return _with_fixes(backbone)


def read_config(backbone: Backbone) -> dict[str, Any]:
    """From the file itself, as loading transformers takes seconds."""
    folder = backbone.origin or backbone.folder
    try:
        return dict(json.loads((folder / CONFIG).read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        refuse_lfs_pointers(folder)
        raise UsageError(f"cannot load the model {backbone.name!r}: its {CONFIG} is damaged. Replace it.") from error


def refuse_lfs_pointers(folder: Path) -> None:
    """Call it once a model has failed to load: a pointer in place of a file that is never read does no harm."""
    for path in model_files(folder):
        if _start_of(path).startswith(LFS_POINTER):
            raise UsageError(f"{path} is a Git LFS pointer, and not the file itself. Run `git lfs pull` in its folder.")


def _encoder_folder(folder: Path) -> Path:
    """Early releases of sentence-transformers kept the encoder in a folder of its own."""
    inner = [path.parent for path in sorted(folder.glob(f"0_*/{CONFIG}"))]
    has_weights = any(path.suffix in (".safetensors", ".bin") for path in model_files(folder))
    return inner[0] if inner and not has_weights else folder


def _with_fixes(backbone: Backbone) -> Backbone:
    config = read_config(backbone)
    files = [backbone.folder / name for name in (TOKENIZER_CONFIG, *["tokenizer.json"] * (not backbone.from_hub))]
    needs = {
        "pooled at the last token": is_decoder(config),
        "global attention": needs_global_attention(config),
        "truncated on the right": any(path.is_file() and TRUNCATES_LEFT.search(_start_of(path)) for path in files),
    }
    return replace(backbone, fixes=tuple(name for name, needed in needs.items() if needed))


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**20)


def scratch_key(train_texts: str) -> str:
    """A scratch model's vocabulary comes from the training split, whose digest this takes."""
    return key_of(SCRATCH_REVISION, train_texts, *training_edits())


def model_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix in MODEL_FILES and path.is_file())
