"""Tiny models on the prefix tree, their stock twins, and random tries to compare them on."""

import random

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from rinr_core.prefix_tree.attention import NAME, adapt
from tests.models import save_tiny_model

WINDOW = {"sliding_window": 7, "use_sliding_window": True}
MIXED = {"layer_types": ["sliding_attention", "full_attention"]}
QWEN3_5 = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
}
# Architecture and settings.
KINDS = {
    "llama": ("llama", {}),
    "mistral, sliding": ("mistral", {"sliding_window": 7}),
    "qwen2, mixed": ("qwen2", WINDOW | MIXED),
    "qwen3, mixed": ("qwen3", WINDOW | {"max_window_layers": 1}),
    "smollm3, mixed": ("smollm3", WINDOW | {"no_rope_layers": [1, 0]}),
    "qwen3.5": ("qwen3_5_text", QWEN3_5),
}


def save_kind(folder, kind, **more):
    architecture, settings = KINDS[kind]
    return save_tiny_model(folder, architecture, **settings, **more)


def save_vision_language_model(folder):
    """Qwen3.5 as it is published."""
    text = AutoConfig.from_pretrained(save_kind(folder, "qwen3.5", vocab_size=400)).to_dict()
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
    config = AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder


def open_model(folder, attention=NAME, lora=True):
    """The same weights, with the same random adapter, whatever the attention."""
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation=attention, use_kernels=False)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # as initialised, a state would fade within a token or two, and hide any leak
            torch.nn.init.constant_(parameter, -4)
    if attention == NAME:
        adapt(model)
    if not lora:
        return model
    torch.manual_seed(0)
    model = get_peft_model(model, LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM"))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    return model.to("cuda" if torch.cuda.is_available() else "cpu")


def random_trie(seed, rows=12):
    """Branches at any depth, duplicates, prefixes of other rows, and several roots."""
    draws, sequences = random.Random(seed), [[]]
    for _ in range(rows):
        stem = draws.choice(sequences)
        stem = stem[: draws.choice([len(stem), draws.randint(0, len(stem))])]
        added = draws.choice([0, 1, 9, 70]) if len(stem) > 1 else 40
        sequences.append(stem + draws.choices(range(3, 250), k=added))
    return sequences[1:]
