"""The frozen layers around LoRA adapters, with less overhead than the general code of PEFT and transformers."""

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


class Product:
    """Multiplies by a fixed weight, as a linear layer does. It has no gradient.

    On x86 it can `pack` the weight in oneDNN's own layout, which a plain matmul would rebuild at every call.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None, pack: bool = True) -> None:
        self._weight, self._bias, self._onednn = weight, bias, _has_onednn(weight)
        if self._onednn and pack:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.data, TYPICAL_ROWS)

    def __call__(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        if not self._onednn:
            y = linear(x, self._weight, self._bias)
            return y if plus is None else y.add_(plus)
        if plus is None:
            return torch.ops.mkldnn._linear_pointwise.default(x, self._weight, self._bias, "none", [], "")
        return torch.ops.mkldnn._linear_pointwise.binary(x, plus, self._weight, self._bias, "add")


def factors(layer: LoraLinear, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Down and up. They are never merged into the base: in bf16 that would round small updates away."""
    return layer.lora_A["default"].weight.to(dtype), (layer.lora_B["default"].weight * layer.scaling["default"]).to(
        dtype
    )


class AdaptedLinear:
    """The forward of a PEFT LoRA layer."""

    def __init__(self, layer: LoraLinear) -> None:
        self._layer, base = layer, layer.base_layer
        self.ahead, self.back = Product(base.weight, base.bias), Product(base.weight.T, pack=False)

    def __call__(self, x: Tensor) -> Tensor:
        if self._layer.disable_adapters or self._layer.active_adapters != ["default"]:  # the reference, for KL
            return LoraLinear.forward(self._layer, x)
        return _Adapted.apply(x.flatten(0, -2), self, *factors(self._layer, x.dtype)).view(*x.shape[:-1], -1)


class _Adapted(torch.autograd.Function):
    """Adds both products into one buffer, forward and backward, where autograd would make and sum copies."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, base: AdaptedLinear, down: Tensor, up: Tensor) -> Tensor:
        narrow = linear(x, down)
        ctx.base = base
        ctx.save_for_backward(x, narrow, down, up)
        return base.ahead(x).addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, None, Tensor, Tensor]:
        x, narrow, down, up = ctx.saved_tensors
        dy = gradients[0].contiguous()
        d_narrow = dy @ up
        dx = ctx.base.back(dy).addmm_(d_narrow, down) if ctx.needs_input_grad[0] else None
        return dx, None, d_narrow.T @ x, dy.T @ narrow


class _FrozenNorm(torch.autograd.Function):
    """An RMS norm in a few passes of the model's own precision. The stock one makes and keeps copies in fp32."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: Any) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        shrink = (length.square() / x.size(-1) + norm.variance_epsilon).rsqrt().to(x.dtype)
        ctx.save_for_backward(unit := x * shrink, shrink, norm.weight)
        return unit * norm.weight

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        unit, shrink, weight = ctx.saved_tensors
        d_unit = gradients[0] * weight
        along = torch.linalg.vecdot(d_unit, unit)[..., None]
        return d_unit.addcmul_(unit, along, value=-1 / unit.size(-1)).mul_(shrink), None


def speed_up(model: Any) -> None:
    """Put these layers in place of the model's own forwards. Its parameters, and what it saves, stay PEFT's."""
    for layer in model.modules():
        if isinstance(layer, LoraLinear):
            layer.forward = AdaptedLinear(layer)
        elif type(layer).__name__.endswith("RMSNorm") and hasattr(layer, "variance_epsilon"):  # Qwen3.5's differs
            layer.forward = lambda x, norm=layer: _FrozenNorm.apply(x, norm)
    pack_head(model)


def pack_head(model: Any) -> None:
    head = model.get_output_embeddings()
    head.forward = Product(head.weight, head.bias)
