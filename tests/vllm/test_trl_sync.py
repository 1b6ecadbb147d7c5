"""The way through TRL's client, which is real here. NCCL needs two GPUs, so it and the server are scripted."""

from types import SimpleNamespace

import torch
from safetensors.torch import save_file
from trl.generation import vllm_client

from rinr_core.models.vllm import nccl, sampler
from rinr_core.models.vllm.settings import VllmSettings
from tests.scripted_vllm import BASE, serving


def test_full_weights_are_announced_and_broadcast_in_one_order_under_the_key(tmp_path, monkeypatch):
    broadcast = []
    stand_ins = {
        "is_vllm_available": lambda: True,
        "_HAS_STATEFUL_TRAINER_ENGINE": True,
        "get_ip": lambda: "127.0.0.1",
        "open_trainer_endpoint": lambda _: SimpleNamespace(group=SimpleNamespace()),
        "packed_nccl_broadcast_producer": lambda iterator, **_: broadcast.extend(iterator),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(vllm_client, name, stand_in, raising=False)
    monkeypatch.setattr(vllm_client.VLLMClient, "_check_weight_transfer", lambda _, device: torch.device(device))
    monkeypatch.setattr(nccl, "DEVICE", "cpu")
    monkeypatch.setattr(sampler, "is_installed", lambda: True)
    monkeypatch.setenv("KEY", "k")
    tensors = {"a": torch.rand(2, 3).bfloat16(), "b": torch.rand(4)}
    for name, tensor in tensors.items():
        save_file({name: tensor}, tmp_path / f"{name}.safetensors")

    replies = {
        "/server_info": (200, {"vllm_config": {"weight_transfer_config": {"backend": "nccl"}}}),
        "/get_world_size": (200, {"world_size": 1}),
    }
    with serving(replies=replies) as server:
        settings = VllmSettings(urls=[server.url], key_env="KEY")
        with sampler.Vllm(settings, BASE, None, "bfloat16", 100, None, "cuda", 1, tmp_path / "logs") as vllm:
            vllm.serve(tmp_path)
            paths = [path for path, *_ in server.calls]
    assert [tuple(body["update_info"].values()) for body in server.asked("/update_weights")] == [
        (["a"], ["bfloat16"], [[2, 3]]),
        (["b"], ["float32"], [[4]]),
    ]
    assert [name for name, _ in broadcast] == ["a", "b"] and all(tensors[name].equal(t) for name, t in broadcast)
    assert paths[-3:-1] == ["/finish_weight_update", "/reset_prefix_cache"] and "/collective_rpc" not in paths
    assert {key for *_, key in server.calls} == {"Bearer k"}
