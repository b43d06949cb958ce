"""Weight products in float32, by oneDNN on the processors where torch's default is slow.

The default, MKL, leaves AVX-512 unused on AMD's processors. On AMD's without AVX-512 it is the faster of the two.
"""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEAST_WIDTH, LEAST_ROWS = 384, 128
"""oneDNN compiles a kernel for each shape, which a smaller product does not repay."""


def _onednn_is_faster() -> bool:
    about = Path("/proc/cpuinfo")
    has_both = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return bool(has_both and is_wide and about.exists() and b"AuthenticAMD" in about.read_bytes())


USES_ONEDNN = _onednn_is_faster()


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` of [row, width] values."""
    is_plain = USES_ONEDNN and values.is_cpu and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_plain and len(values) >= LEAST_ROWS and min(weight.shape) >= LEAST_WIDTH:
        product: Tensor = _OneDnnLinear.apply(values, weight, bias)  # type: ignore[no-untyped-call]
        return product
    return F.linear(values, weight, bias)


def through(layer: nn.Module, values: Tensor) -> Tensor:
    """A layer with an adapter is not a plain one, and runs as it is."""
    return linear(values, layer.weight, layer.bias) if type(layer) is nn.Linear else layer(values)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.save_for_backward(values, weight)
        return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight), needed = context.saved_tensors, context.needs_input_grad
        gradient = gradient.contiguous()
        return (
            linear(gradient, weight.T) if needed[0] else None,
            _weight_gradient(gradient, values) if needed[1] else None,
            gradient.sum(0) if needed[2] else None,
        )


def _weight_gradient(gradient: Tensor, values: Tensor) -> Tensor:
    """oneDNN copies its first factor if that is transposed, so the narrower goes first."""
    return linear(gradient.T, values.T) if gradient.shape[1] <= values.shape[1] else linear(values.T, gradient.T).T
