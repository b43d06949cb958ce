"""Dropout whose masks come from raw random bits, which on a CPU is several times faster than torch's."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LEVELS = 2**16
"""A rate is rounded to a multiple of one over this, and the scale suits the rounded rate."""


def dropout(values: Tensor, rate: float) -> Tensor:
    if not (0 < rate < 1 and values.is_cpu):
        return F.dropout(values, rate)
    dropped, count = round(rate * (LEVELS - 1)), values.numel()
    # Seeded from torch's generator, which savepoints and micro-batches know how to replay.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-count // 4)).view(np.uint16)
    kept = torch.from_numpy((bits[:count] >= dropped).view(np.uint8))
    return values * kept.view(values.shape).float().mul_(LEVELS / (LEVELS - dropped))
