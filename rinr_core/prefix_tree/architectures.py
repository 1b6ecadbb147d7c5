"""The models for which the prefix tree is exact, and how their layers mix positions."""

from typing import Any

import torch

# Positions meet only in causal attention or Qwen3.5's gated delta rule, and the head is a bare matrix.
EXACT_FOR = ("llama", "mistral", "qwen2", "qwen3", "qwen3_5_text", "smollm3")

UNLIMITED = 2**30  # the window of full attention


def unsupported(config: Any) -> str | None:
    """Why the tree would not be exact for this model, if it would not."""
    # Other wrappers of a supported text model load with a forward pass of their own.
    if config.model_type == "qwen3_5":
        config = config.text_config
    if config.model_type not in EXACT_FOR:
        return f"its architecture is {config.model_type}, and the prefix tree is exact for {', '.join(EXACT_FOR)}"
    if config.rope_parameters["rope_type"] in ("dynamic", "longrope"):
        return "its position encoding changes with the length of the batch"
    if config.attention_dropout:
        return "it uses attention dropout"
    if recurrent_layers(config) and config.hidden_act != "silu":
        return f"its convolutions end in {config.hidden_act}, not silu"
    return None


def attention_windows(config: Any) -> dict[int, int]:
    """For each attention layer, how many tokens a query sees, itself included.

    This follows the masks that transformers builds. The `sliding_window` that a layer passes to its attention function
    can differ from them: SmolLM3 passes none unless `use_sliding_window` is set.
    """
    window = getattr(config, "sliding_window", None) or UNLIMITED
    if config.model_type in ("llama", "mistral"):  # these ignore `layer_types`, and Llama ignores the window too
        return dict.fromkeys(range(config.num_hidden_layers), window if config.model_type == "mistral" else UNLIMITED)
    windows = {"full_attention": UNLIMITED, "sliding_attention": window}
    return {layer: windows[kind] for layer, kind in enumerate(config.layer_types) if kind != "linear_attention"}


def recurrent_layers(config: Any) -> list[int]:
    return sorted(set(range(config.num_hidden_layers)) - set(attention_windows(config)))


def compute_dtype(model: Any) -> torch.dtype:
    """The precision of the model's matrix products, here and now."""
    device = model.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else model.dtype
