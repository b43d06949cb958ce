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
    """The tokens of all the examples, end to end."""

    ids: Tensor  # [token]
    segments: Tensor  # [token]
    positions: Tensor  # [token], from 0 in each example
    slots: Tensor  # [token], the place of each in a flattened [example, longest] grid
    starts: Tensor  # [example], the place of each [CLS] among the tokens
    mask: Tensor  # [example, longest], true where the grid holds a token

    def padded(self, values: Tensor, fill: int = 0) -> Tensor:
        """[token, ...] to [example, longest, ...]"""
        grid = values.new_full((self.mask.numel(), *values.shape[1:]), fill)
        return grid.index_copy_(0, self.slots, values).view(*self.mask.shape, *values.shape[1:])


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
        starts = np.cumsum(lengths) - lengths
        mask = np.arange(lengths.max()) < lengths[:, None]
        example, positions = mask.nonzero()
        source = self.offsets[rows][example] + positions
        indices = (self.ids[source], self.segments[source], positions, np.flatnonzero(mask), starts)
        arrays = (*(array.astype(np.int64) for array in indices), mask)
        return PackedBatch(*(torch.from_numpy(array).to(device, non_blocking=True) for array in arrays))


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
