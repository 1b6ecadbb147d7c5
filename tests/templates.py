"""Real chat templates, from TRL's package, on a tokenizer of bytes."""

import re
from importlib.resources import files

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

SPECIAL = re.compile(r"<\|[^\s<>']+>|<\w+\|>|<\w+_of_turn>")
NOT_SPECIAL = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]


def template_of(family):
    return files("trl").joinpath(f"chat_templates/{family}.jinja").read_text(encoding="utf-8")


def tokenizer_of(family):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    template = template_of(family)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bytewise, bos_token="<|bos|>", eos_token="<|eos|>", chat_template=template
    )
    tokenizer.add_tokens(sorted(set(SPECIAL.findall(template))), special_tokens=True)
    if family.startswith(("qwen3", "smollm3")):
        tokenizer.add_tokens(NOT_SPECIAL)
    return tokenizer
