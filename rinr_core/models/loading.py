"""Find a model, check that rinr can run it, and choose its device and precision."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.utils import enable_progress_bars
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, logging
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from rinr_core.errors import BadInput
from rinr_core.files import digest
from rinr_core.models.allocator import naming_the_remedy
from rinr_core.models.chat_format import ChatFormat
from rinr_core.models.settings import ModelSettings
from rinr_core.prefix_tree import architectures, attention


@dataclass(frozen=True)
class ModelSource:
    """A model that is known to be usable. Its weights are not read until `load`."""

    settings: ModelSettings
    base: str
    adapter: Path | None
    config: Any
    tokenizer: Any
    format: ChatFormat
    device: str
    dtype: torch.dtype

    @property
    def hardware(self) -> str:
        return f"{self.device}, {self.precision}"

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def fingerprint(self) -> str:
        """Changes when the files behind the name do."""
        folders = [Path(name) for name in (self.base, self.adapter) if name and Path(name).is_dir()]
        files = [
            (f.name, f.stat().st_size, _sampled_bytes(f)) for d in folders for f in sorted(d.glob("*.safetensors"))
        ]
        return digest(getattr(self.config, "_commit_hash", None), files, self.tokenizer.chat_template)

    @property
    def plain_path(self) -> str | None:
        """Why this model cannot share prefixes, if it cannot."""
        return architectures.unsupported(self.config)

    @property
    def on_tree(self) -> bool:
        return not self.plain_path

    @property
    def lora_rank(self) -> int | None:
        if self.adapter:
            lora = PeftConfig.from_pretrained(self.adapter)
            return max([lora.r, *lora.rank_pattern.values()])
        return self.settings.lora_rank if self.settings.tuning == "lora" else None

    def load(self, weights: Path | None, seed: int = 0, dtype: torch.dtype | None = None) -> Any:
        """A network that is ready to train. `weights` is an adapter, or with full tuning a whole model."""
        full = self.settings.tuning == "full"
        logging.disable_progress_bar()
        enable_progress_bars()  # that also hid the download's, which is worth seeing
        unset_hf_deepspeed_config()  # under ZeRO-3, loading would wait for all other processes to load too
        try:
            with naming_the_remedy("Choose a smaller model"):
                model, found = AutoModelForCausalLM.from_pretrained(
                    weights if full and weights else self.base,
                    dtype=dtype or self.dtype,
                    attn_implementation=attention.NAME if self.on_tree else None,
                    use_kernels=False,  # or transformers may fetch kernels from the Hub and swap them in
                    output_loading_info=True,
                )
                model.to(self.device)
            if missing := sorted(found["missing_keys"]):  # transformers would fill these in at random
                raise _unusable(self.settings.name, f"its files lack {len(missing)} weights, such as {missing[0]}")
            if self.on_tree:
                attention.adapt(model)
            if full or weights:
                return (
                    model if full else PeftModel.from_pretrained(model, weights, is_trainable=True, torch_device="cpu")
                )
        except (OSError, SafetensorError, RuntimeError, ValueError) as error:
            raise _unusable(self.settings.name, f"its weights do not load ({_first_line(error)})") from error
        torch.manual_seed(seed)
        rank = self.settings.lora_rank
        return get_peft_model(
            model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
        )


def find_model(settings: ModelSettings) -> ModelSource:
    name, adapter = settings.name, None
    try:
        if (Path(name) / "adapter_config.json").is_file():
            lora = PeftConfig.from_pretrained(name)
            if not _is_plain_lora(lora):
                raise _unusable(name, "it is not a plain LoRA adapter. Merge it into its base model first")
            if settings.tuning == "full":
                raise _unusable(name, "model.tuning is full, and this is an adapter. Merge it with rinr export --merge")
            name, adapter = lora.base_model_name_or_path, Path(name).resolve()
        if Path(name).is_dir():
            name = str(Path(name).resolve())  # a saved adapter names its base, and may be opened from anywhere
            if not any(file.suffix in (".safetensors", ".bin") for file in Path(name).iterdir()):
                raise _unusable(name, "the folder holds no weights")
        config, tokenizer = AutoConfig.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        reason = f"it is neither a model folder nor a model that huggingface.co gave us ({_first_line(error)})"
        raise _unusable(name, reason) from error
    limit = getattr(config.get_text_config(), "max_position_embeddings", settings.max_context)
    chat_format = ChatFormat(tokenizer, _declared_stop_ids(name, config), min(settings.max_context, limit), settings)
    device = _device(settings)
    return ModelSource(settings, name, adapter, config, tokenizer, chat_format, device, _dtype(settings, device))


def _declared_stop_ids(name: str, config: Any) -> list[int]:
    try:
        declared = GenerationConfig.from_pretrained(name).eos_token_id
    except OSError:  # the file is optional
        declared = GenerationConfig.from_model_config(config).eos_token_id
    return [declared] if isinstance(declared, int) else declared or []


def _is_plain_lora(config: Any) -> bool:
    extras = ("use_dora", "lora_bias", "modules_to_save", "trainable_token_indices", "alora_invocation_tokens")
    return (
        isinstance(config, LoraConfig)
        and config.bias == "none"
        and not any(getattr(config, extra, None) for extra in extras)
        and not any(name in str(config.target_modules) for name in ("lm_head", "embed_tokens"))
    )


def _device(settings: ModelSettings) -> str:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise BadInput("model.device is cuda, but this torch sees no GPU.")
    return "cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu"


def _dtype(settings: ModelSettings, device: str) -> torch.dtype:
    if settings.dtype != "auto":
        return getattr(torch, settings.dtype)
    # Emulated bf16 is slower than fp32.
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def _sampled_bytes(path: Path) -> str:
    """Enough of a weights file to tell two apart, without reading gigabytes."""
    with path.open("rb") as file:
        size, parts = path.stat().st_size, []
        for offset in range(0, size, size // 256 + 1):
            file.seek(offset)
            parts.append(file.read(256).hex())
    return digest(parts)


def _first_line(error: Exception) -> str:
    return str(error).strip().split("\n")[0].rstrip(".")


def _unusable(name: str, reason: str) -> BadInput:
    return BadInput(f"Cannot use the model '{name}': {reason}.")
