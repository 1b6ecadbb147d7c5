"""Folders of weights that are made for the servers to read."""

import json
import re
import shutil
import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from rinr_core.errors import BadInput
from rinr_core.models.vllm.launch import Served

ADAPTER_CONFIG, ADAPTER_FILE = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "rinr-"
TEXT_MODEL = re.compile(r"^((?:base_model\.model\.)?model\.)(?!language_model\.|visual\.)")


class Weights(NamedTuple):
    name: str
    folder: Path


def new_name() -> str:
    """vLLM keys its prefix cache by an adapter's name, so no name may come twice, from this run or any other."""
    return f"{PREFIX}{uuid.uuid4().hex}"


def stage(folder: Path, served: Served, scratch: Path) -> Weights:
    """The folder under a new name, or a copy of it if the server knows its tensors by other names."""
    name, files = new_name(), sorted(folder.glob("*.safetensors"))
    if not files or (folder / ADAPTER_CONFIG).is_file() != bool(served.lora_rank):
        kind = "a PEFT adapter" if served.lora_rank else "a whole model"
        raise BadInput(f"{folder} does not hold {kind} in safetensors files, so vLLM cannot serve it.")
    # In a vision-language model vLLM would take an adapter under the text model's names, and apply none of it.
    if not served.has_vision or not any(TEXT_MODEL.match(key) for file in files for key in _shapes(file)):
        return Weights(name, folder.resolve())
    from safetensors import torch as files_of_torch  # numpy has no bfloat16

    (copy := scratch / name).mkdir(parents=True)
    for file in files:
        tensors = files_of_torch.load_file(file)
        renamed = {TEXT_MODEL.sub(r"\1language_model.", key): tensor for key, tensor in tensors.items()}
        files_of_torch.save_file(renamed, copy / file.name)
    if served.lora_rank:
        shutil.copy(folder / ADAPTER_CONFIG, copy)
    return Weights(name, copy)


def idle_adapter(rank: int, scratch: Path) -> Weights:
    """An adapter for a layer that no model has. vLLM fails on an adapter with no tensors."""
    tensors = {f"nowhere.o_proj.lora_{half}.weight": np.zeros((rank, rank), np.float16) for half in "AB"}
    return _adapter({"r": rank, "lora_alpha": rank, "target_modules": ["o_proj"]}, tensors, scratch)


def loud_twin(adapter: Path, scratch: Path) -> Weights:
    """The same tensors with random values. A young adapter changes too little to show whether it is applied."""
    random = np.random.default_rng(0)
    shapes = _shapes(adapter / ADAPTER_FILE)
    tensors = {key: random.normal(0, shape[-1] ** -0.5, shape).astype(np.float16) for key, shape in shapes.items()}
    config = json.loads((adapter / ADAPTER_CONFIG).read_text())
    return _adapter(config | {"lora_alpha": config["r"], "use_rslora": False}, tensors, scratch)


def _adapter(config: dict[str, object], tensors: dict[str, np.ndarray], scratch: Path) -> Weights:
    (folder := scratch / new_name()).mkdir(parents=True)
    (folder / ADAPTER_CONFIG).write_text(json.dumps(config))
    save_file(tensors, folder / ADAPTER_FILE)
    return Weights(folder.name, folder)


def _shapes(file: Path) -> dict[str, list[int]]:
    with safe_open(file, "numpy") as tensors:
        return {key: tensors.get_slice(key).get_shape() for key in tensors.offset_keys()}
