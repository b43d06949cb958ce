"""Text is tokenised once into flat, memory-mapped arrays, and batches are cut from them with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Rows = NDArray[np.int64]

TOKENISE_CHUNK = 10_000


@dataclass(frozen=True, eq=False)
class PackedBatch:
    """The tokens of all the examples, end to end. It stays on the host, so that reading it never waits for a GPU."""

    ids: NDArray[np.integer]
    segments: NDArray[np.integer]
    positions: Rows  # from 0 in each example
    lengths: Rows  # [example]
    device: torch.device

    def grid(self, examples: Rows | slice = slice(None), width: int = 0) -> tuple[Rows, NDArray[np.bool_]]:
        """[example, longest], twice: each place's token, which for padding is the [CLS], and whether it is real."""
        starts, lengths = (np.cumsum(self.lengths) - self.lengths)[examples], self.lengths[examples]
        steps = np.arange(max(width, lengths.max()))
        real = steps < lengths[:, None]
        return starts[:, None] + steps * real, real

    def filled_to(self, multiple: int) -> "PackedBatch":
        """With one more example, of no meaning, that rounds the token count up, so that few shapes occur."""
        extra = multiple - len(self.ids) % multiple
        ids, segments, positions = (
            np.pad(row, (0, extra), "edge") for row in (self.ids, self.segments, self.positions)
        )
        return PackedBatch(ids, segments, positions, np.append(self.lengths, extra), self.device)

    def send(self, values: NDArray[Any], dtype: torch.dtype = torch.long) -> Tensor:
        on_host = torch.from_numpy(values).to(dtype)
        return (on_host.pin_memory() if self.device.type == "cuda" else on_host).to(self.device, non_blocking=True)


@dataclass(frozen=True, eq=False)
class Tokens:
    ids: NDArray[np.int32]
    segments: NDArray[np.int8]
    offsets: NDArray[np.int64]

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(*(np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("ids", "segments", "offsets")))

    def inference_order(self) -> Rows:
        """By length, so that attention within a batch has next to no padding."""
        return np.argsort(np.diff(self.offsets), kind="stable")

    def take(self, rows: Rows, device: torch.device) -> PackedBatch:
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        source = np.repeat(self.offsets[rows], lengths) + positions
        return PackedBatch(self.ids[source], self.segments[source], positions, lengths, device)


def write_tokens(folder: Path, tokenizer: Any, columns: Sequence[list[str]], max_length: int) -> None:
    """`columns` holds one list of texts, or two. An overlong pair loses the end of its longer text."""
    ids, segments, lengths = [], [], [0]
    for start in range(0, len(columns[0]), TOKENISE_CHUNK):
        encoded = tokenizer(
            *(column[start : start + TOKENISE_CHUNK] for column in columns),
            truncation="longest_first",
            max_length=max_length,
            return_token_type_ids=True,
            return_attention_mask=False,
        )
        ids.append(np.fromiter(chain.from_iterable(encoded["input_ids"]), np.int32))
        segments.append(np.fromiter(chain.from_iterable(encoded["token_type_ids"]), np.int8))
        lengths += map(len, encoded["input_ids"])
    np.save(folder / "ids.npy", np.concatenate(ids))
    np.save(folder / "segments.npy", np.concatenate(segments))
    np.save(folder / "offsets.npy", np.cumsum(lengths, dtype=np.int64))


def count_truncated(tokenizer: Any, columns: Sequence[list[str]], max_length: int) -> int:
    count = 0
    for start in range(0, len(columns[0]), TOKENISE_CHUNK):
        chunk = (column[start : start + TOKENISE_CHUNK] for column in columns)
        count += sum(len(ids) > max_length for ids in tokenizer(*chunk, verbose=False)["input_ids"])
    return count
