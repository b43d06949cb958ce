"""Resolves `--model` to a folder and to a revision that keys can hash."""

from pathlib import Path

from bench.code.built_in import training_edits
from bench.errors import UsageError
from bench.hashing import key_of, sha256_of
from bench.jobs import Backbone
from bench.profiles import PROFILES, SCRATCH

SCRATCH_REVISION = "scratch-1"
MODEL_FILES = (".json", ".txt", ".model", ".safetensors", ".bin")


def resolve_backbone(name: str) -> Backbone:
    """For a hub model this downloads the configuration only."""
    if name == SCRATCH:
        return Backbone(name, SCRATCH_REVISION, Path(), pretrained=False)
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise UsageError(f"{folder} has no config.json. Name a folder written by transformers' save_pretrained.")
        return Backbone(name, key_of([(path.name, sha256_of(path)) for path in model_files(folder)]), folder.resolve())

    from huggingface_hub import hf_hub_download

    pinned = {profile.backbone: profile.revision for profile in PROFILES.values()}
    try:
        snapshot = Path(hf_hub_download(name, "config.json", revision=pinned.get(name))).parent
    except (OSError, ValueError) as error:
        raise UsageError(
            f"the model {name!r} is not a folder, and the Hugging Face hub did not supply it "
            f"({str(error).strip().splitlines()[0]}). Check the name and the network, or pass --model DIR."
        ) from error
    return Backbone(name, snapshot.name, snapshot, from_hub=True)


def scratch_key(train_texts: str) -> str:
    """A scratch model's vocabulary comes from the training split, whose digest this takes."""
    return key_of(SCRATCH_REVISION, train_texts, *training_edits())


def model_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix in MODEL_FILES and path.is_file())
