"""Frozen linear layers with their LoRA adapters, computed with less overhead than PEFT's general code."""

from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from torch.nn.functional import linear

# oneDNN picks the layout of a packed weight for a number of rows; this one suits decoding and costs nothing above it.
TYPICAL_ROWS = 64


def _has_onednn(weight: Tensor) -> bool:
    return (
        weight.device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and (weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


class FrozenLinear:
    """On x86 it keeps the weight in oneDNN's own layout, which a plain matmul would rebuild at every call."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        self._weight, self._bias = layer.weight, layer.bias
        packs = _has_onednn(layer.weight)
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, TYPICAL_ROWS) if packs else None

    def __call__(self, x: Tensor) -> Tensor:
        if self._packed is None:
            return linear(x, self._weight, self._bias)
        return torch.ops.mkldnn._linear_pointwise.default(x, self._packed, self._bias, "none", [], "")

    def backward(self, gradient: Tensor) -> Tensor:
        if self._packed is None:
            return gradient @ self._weight
        return torch.ops.mkldnn._linear_pointwise.default(gradient, self._weight.T, None, "none", [], "")


class AdaptedLinear:
    """The forward of a PEFT LoRA layer. The adapter is never merged: in bf16 that would round small updates away."""

    def __init__(self, layer: LoraLinear) -> None:
        self._layer, self._base = layer, FrozenLinear(layer.base_layer)
        self._dtype = layer.base_layer.weight.dtype
        self._down, self._up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
        self._scale = layer.scaling["default"]
        self.refresh()

    def refresh(self) -> None:
        """Take up the adapter's current weights for sampling."""
        with torch.no_grad():
            down, up = self._factors()
            self._for_sampling = (down.T, up.T) if up.any() else None

    def _factors(self) -> tuple[Tensor, Tensor]:
        return self._down.to(self._dtype), (self._up * self._scale).to(self._dtype)

    def __call__(self, x: Tensor) -> Tensor:
        if not torch.is_inference_mode_enabled():
            if self._layer.disable_adapters or self._layer.active_adapters != ["default"]:  # the reference, for KL
                return LoraLinear.forward(self._layer, x)
            return _Adapted.apply(x.flatten(0, -2), self._base, *self._factors()).view(*x.shape[:-1], -1)
        y = self._base(x)
        if self._for_sampling:
            down, up = self._for_sampling
            y[0].addmm_(x[0].mm(down), up)  # a tree is a batch of one
        return y


class _Adapted(torch.autograd.Function):
    """Adds both products into one buffer, forward and backward, where autograd would make and sum copies."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, base: FrozenLinear, down: Tensor, up: Tensor) -> Tensor:
        narrow = linear(x, down)
        ctx.base = base
        ctx.save_for_backward(x, narrow, down, up)
        return base(x).addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, None, Tensor, Tensor]:
        x, narrow, down, up = ctx.saved_tensors
        dy = gradients[0].contiguous()
        d_narrow = dy @ up
        dx = ctx.base.backward(dy).addmm_(d_narrow, down) if ctx.needs_input_grad[0] else None
        return dx, None, d_narrow.T @ x, dy.T @ narrow


def speed_up(model: Any) -> list[AdaptedLinear]:
    """Put these layers in place of the model's own forwards. Its parameters, and what it saves, stay PEFT's."""
    adapted = []
    for layer in model.modules():
        if isinstance(layer, LoraLinear):
            layer.forward = AdaptedLinear(layer)
            adapted.append(layer.forward)
    head = model.get_output_embeddings()
    head.forward = FrozenLinear(head)
    return adapted
