"""Layers for sampling alone. A step of decoding is thousands of small operations, so these make fewer, larger ones."""

from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from torch.nn.functional import rms_norm

from rinr_core.models.linear import Product, factors, pack_head
from rinr_core.prefix_tree.attention import Plan


class Projection:
    """Linear layers that read the same input, as one product, and all their adapters as two more."""

    def __init__(self, *layers: Any) -> None:
        bases = [getattr(layer, "base_layer", layer) for layer in layers]
        weight = torch.cat([base.weight for base in bases])
        self._base = Product(weight, None if bases[0].bias is None else torch.cat([base.bias for base in bases]))
        self._layers, self._nothing = layers, weight.new_empty(0)
        for base in bases:
            base.weight.data = self._nothing  # it is held above
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        """Take up the adapter's current weights."""
        downs, ups = zip(*map(self._factors, self._layers), strict=True)
        up = torch.block_diag(*ups)
        self._adapter = (Product(torch.cat(downs)), Product(up)) if up.any() else None

    def _factors(self, layer: Any) -> tuple[Tensor, Tensor]:
        if isinstance(layer, LoraLinear):
            return factors(layer, self._nothing.dtype)
        return self._nothing.view(0, layer.in_features), self._nothing.view(layer.out_features, 0)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not self._adapter:
            return self._base(x, residual)
        down, up = self._adapter
        return self._base(x, up(down(x), residual))


class DenseLayer:
    """The decoder layer of Llama and its close kin."""

    def __init__(self, layer: Any) -> None:
        self._layer, attention, mlp = layer, layer.self_attn, layer.mlp
        self._heads = attention.config.num_attention_heads, attention.config.num_key_value_heads
        self._norms = [_norm(module) for module in (layer.input_layernorm, layer.post_attention_layernorm)]
        self._head_norms = [_norm(attention.q_norm), _norm(attention.k_norm)] if hasattr(attention, "q_norm") else None
        self.projections = (
            Projection(attention.q_proj, attention.k_proj, attention.v_proj),
            Projection(attention.o_proj),
            Projection(mlp.gate_proj, mlp.up_proj),
            Projection(mlp.down_proj),
        )

    def __call__(
        self, states: Tensor, *, position_embeddings: tuple[Tensor, Tensor], tree_plan: Plan, **_: Any
    ) -> Tensor:
        (into_attention, out_of_attention, into_mlp, out_of_mlp), (heads, kv_heads) = self.projections, self._heads
        attention, x = self._layer.self_attn, states[0]

        by_head = into_attention(self._norms[0](x)).view(1, len(x), -1, attention.head_dim).transpose(1, 2)
        turned, value = by_head.split([heads + kv_heads, kv_heads], 1)
        if self._head_norms:
            turned = torch.cat([self._head_norms[0](turned[:, :heads]), self._head_norms[1](turned[:, heads:])], 1)
        if getattr(attention, "use_rope", True):
            cos, signed_sin = position_embeddings
            turned = (turned * cos).addcmul_(turned.roll(attention.head_dim // 2, -1), signed_sin)
        attend = tree_plan.attention[tree_plan.windows[attention.layer_idx]]
        mixed = attend(attention.layer_idx, turned[:, :heads], turned[:, heads:], value, attention.scaling)
        x = out_of_attention(mixed.reshape(len(x), -1), x)

        gate, up = into_mlp(self._norms[1](x)).chunk(2, -1)
        return out_of_mlp(self._layer.mlp.act_fn.forward(gate).mul_(up), x)[None]


def _norm(module: Any) -> Any:
    weight, epsilon = module.weight.data, module.variance_epsilon
    return lambda x: rms_norm(x, weight.shape, weight, epsilon)


def _with_signed_sines(_module: Any, _inputs: Any, angles: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """With the sign in the sines, a rotation's other half is one roll."""
    first, second = angles[1].chunk(2, -1)
    return angles[0], torch.cat([-first, second], -1)


@torch.no_grad()
def fit_for_sampling(model: Any) -> list[Projection]:
    """Rebuild a model that is on the prefix tree. It can no longer be trained or saved."""
    pack_head(model)
    decoder, projections = model.get_decoder(), list[Projection]()
    if model.config.model_type == "qwen3_5_text":  # its layers are of another make
        for layer in [module for module in decoder.modules() if isinstance(module, LoraLinear)]:
            layer.forward = Projection(layer)
            projections.append(layer.forward)
        return projections
    decoder.rotary_emb.register_forward_hook(_with_signed_sines)
    for layer in decoder.layers:
        layer.forward = DenseLayer(layer)
        projections += layer.forward.projections
    return projections
