"""Small real models for the tests."""

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rinr_core.models.loading import find_model
from rinr_core.models.local import LocalEngine
from rinr_core.models.policies import Policies
from rinr_core.models.settings import ModelSettings

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def save_tiny_model(folder, architecture="llama", **settings):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    corpus = [
        'system user assistant You are a careful assistant. End with a line of the form "Answer: <answer>".',
        "Classify the text as one of: animal, plant. item cat dog owl fox oak fern moss rose",
        "Answer: animal\nitem\nsystem\nuser\nassistant",
    ]
    trainer = trainers.BpeTrainer(
        special_tokens=["<|eos|>", "<|start|>", "<|end|>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator(corpus, trainer)
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|eos|>", chat_template=TEMPLATE)
    wrapped.save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048}
    ids = {"vocab_size": len(wrapped), "eos_token_id": 0, "pad_token_id": 0, "bos_token_id": None}
    config = AutoConfig.for_model(architecture, **{**sizes, **ids, "initializer_range": 0.15, **settings})
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def with_lively_norms_and_biases(folder):
    """As initialised they are ones and zeros, which would hide one that is left out or swapped."""
    weights = load_file(file := folder / "model.safetensors")
    save_file({name: w + 0.2 * torch.randn_like(w) * (w.ndim == 1) for name, w in weights.items()}, file)
    return folder


def source_of(folder, dtype="float32", **settings):
    return find_model(ModelSettings(name=str(folder), dtype=dtype, **settings))


def save_random_adapter(source, folder):
    network = source.load(None)
    for name, parameter in network.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    network.save_pretrained(folder, save_embedding_layers=False)
    return folder


def load(folder, versions, **settings):
    """The model's policies, and the version of a random adapter among them."""
    source = source_of(folder, **settings)
    policies = Policies(source, LocalEngine(source), versions)
    return policies, policies.keep(save_random_adapter(source, versions / "random"))


def plain_copy(folder, adapter):
    """The same weights in stock transformers and PEFT. With no adapter, all are trainable."""
    from peft import PeftModel

    base = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", use_kernels=False
    )
    model = PeftModel.from_pretrained(base, adapter, is_trainable=True) if adapter else base
    return model.to("cuda" if torch.cuda.is_available() else "cpu")


def plain_logprobs(model, ids, scored, temperature=1.0):
    ids = torch.tensor([ids], device=model.device)
    logprobs = (model(input_ids=ids).logits[0, :-1] / temperature).log_softmax(-1)
    return logprobs.gather(1, ids[0, 1:, None])[torch.tensor(scored[1:], device=model.device), 0]


def gradients(model):
    return torch.cat([p.grad.flatten() for _, p in sorted(model.named_parameters()) if p.requires_grad])
