"""Small real models for the tests."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rinr_core.models.loading import find_model
from rinr_core.models.local import START, LocalModel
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


def load(folder, versions, dtype="float32", **settings):
    """The model with a random adapter, and that adapter's version."""
    model = LocalModel(find_model(ModelSettings(name=str(folder), dtype=dtype, **settings)), versions, seed=0)
    model.start_training(START)
    for name, parameter in model.network.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    model.policy_in_training()
    return model, model.save()


def plain_copy(folder, adapter):
    """The same weights in stock transformers and PEFT."""
    from peft import PeftModel

    base = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", use_kernels=False
    )
    return PeftModel.from_pretrained(base, adapter, is_trainable=True).to(
        "cuda" if torch.cuda.is_available() else "cpu"
    )


def plain_logprobs(model, ids, scored, temperature=1.0):
    ids = torch.tensor([ids], device=model.device)
    logprobs = (model(input_ids=ids).logits[0, :-1] / temperature).log_softmax(-1)
    return logprobs.gather(1, ids[0, 1:, None])[torch.tensor(scored[1:], device=model.device), 0]


def gradients(model):
    return torch.cat([p.grad.flatten() for _, p in sorted(model.named_parameters()) if p.requires_grad])
