import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from rinr_core.agent.loop import Limits, run_episode
from rinr_core.errors import BadInput, Fault, RinrError
from rinr_core.models.protocols import Reply, Sampling
from rinr_core.models.vllm import launch, pool, replica, sampler, settings
from rinr_core.models.vllm.sampler import Vllm
from rinr_core.models.vllm.settings import VllmSettings, wanted
from rinr_core.schema import parse
from tests import scripted_vllm
from tests.scripted_vllm import BASE, BASE_LOGPROB, serving

SAMPLING, NO_STOPS = Sampling(3, 0.6, 1), frozenset()
LAYER = "model.layers.0.mlp.up_proj"
both_tunings = pytest.mark.parametrize("rank", [4, None])


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(replica, "POLL_SECONDS", 0.02)


@pytest.fixture
def vllm_for(tmp_path):
    def vllm_for(*servers, rank=4, config=None, device="cpu", **given):
        chosen = VllmSettings(urls=[server.url for server in servers], **given)
        return Vllm(chosen, BASE, config, "float32", 100, rank, device, 1, tmp_path / "logs")

    return vllm_for


@pytest.fixture
def weights(tmp_path):
    def weights(logprob, rank=4):
        (folder := tmp_path / "weights").mkdir(exist_ok=True)
        (folder / "logprob").write_text(str(logprob))
        if rank:
            (folder / "adapter_config.json").write_text(json.dumps({"r": rank}))
        key, file = (f"base_model.model.{LAYER}.lora_A", "adapter_model") if rank else (LAYER, "model")
        save_file({f"{key}.weight": np.ones((4, 4), np.float32)}, folder / f"{file}.safetensors")
        return folder

    return weights


@pytest.fixture
def python(tmp_path):
    """Makes an interpreter that runs a shell command, by default the scripted server."""

    def python(command=f'exec "{sys.executable}" -IS "{scripted_vllm.__file__}" "$@"'):
        (file := tmp_path / "python").write_text(f"#!/bin/sh\n{command}\n")
        file.chmod(0o755)
        return str(file)

    return python


def logprobs(vllm, count=1):
    """What a batch of different prompts is sampled from."""

    async def batch():
        return await asyncio.gather(*(vllm.sample([i], SAMPLING, NO_STOPS) for i in range(count)))

    return {completion.logprobs[0] for completion in asyncio.run(batch())}


def episode(vllm, seconds):
    async def reply(news, sampling, tools):
        return Reply("", len((await vllm.sample([1], SAMPLING, NO_STOPS)).ids))

    return run_episode(SimpleNamespace(reply=reply), [], {}, Limits(max_seconds=seconds), 1, 0)


def rollouts(server):
    return [body for body in server.asked("/v1/completions") if body["temperature"]]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def starts(tmp_path):
    lines = (tmp_path / "logs" / "vllm.log").read_text().splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_none_left(tmp_path):
    pids = [pid for start in starts(tmp_path) for pid in start["pids"]]
    eventually(lambda: pids and not any(map(is_running, pids)))


def test_vllm_is_wanted_for_named_servers_or_with_a_gpu(monkeypatch):
    assert wanted(VllmSettings(urls=["http://127.0.0.1:1"]), "cpu") and wanted(VllmSettings(use="always"), "cpu")
    assert not wanted(VllmSettings(urls=["http://127.0.0.1:1"], use="never"), "cuda")
    assert wanted(VllmSettings(python="p"), "cuda") and not wanted(VllmSettings(python="p"), "cpu")
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[1])])  # which has a mere folder named vllm
    monkeypatch.delitem(sys.modules, "vllm", raising=False)
    assert not wanted(VllmSettings(), "cuda")
    monkeypatch.setattr(settings, "is_installed", lambda: True)
    assert wanted(VllmSettings(), "cuda") and not wanted(VllmSettings(), "cpu")


def test_addresses_are_tidied_and_hold_no_credential():
    assert VllmSettings(urls=["http://127.0.0.1:1/v1/", "http://127.0.0.1:1"]).urls == ("http://127.0.0.1:1",)
    with pytest.raises(BadInput, match="key_env"):
        parse(VllmSettings, {"urls": ["http://me:secret@127.0.0.1:1"]}, "config")


def test_a_request_names_every_sampling_field_and_takes_nothing_from_the_environment(vllm_for, monkeypatch):
    with serving() as server, serving() as proxy:
        for name, value in {"http_proxy": proxy.url, "no_proxy": "", "VLLM_API_KEY": "ambient", "MINE": "k"}.items():
            monkeypatch.setenv(name, value)
        with vllm_for(server, device="cuda") as vllm:
            asyncio.run(vllm.sample([1, 2], Sampling(3, 0.6, 2**64 + 5), frozenset({9})))
        assert not proxy.calls and {key for *_, key in server.calls} == {None}
        shaping = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "temperature": 0.6, "seed": 5}
        assert rollouts(server)[0].items() >= (shaping | {"stop_token_ids": [9], "ignore_eos": True}).items()
        with vllm_for(server, key_env="MINE"):
            assert server.calls[-1][2] == "Bearer k"
        with pytest.raises(BadInput, match="UNSET"), vllm_for(server, key_env="UNSET"):
            pass


@pytest.mark.parametrize(
    ("traits", "rank", "remedy"),
    [
        ({"is_raw": True}, 4, "--logprobs-mode processed_logprobs"),
        ({"root": "org/other"}, 4, "serves org/other, not org/base"),
        ({"context": 99}, 4, "--max-model-len 100"),
        ({}, 17, "--max-lora-rank 32"),
        ({"version": "rinr-left"}, 4, "holds the weights of a run"),
        ({"replies": {"/v1/load_lora_adapter": (404, "Not Found")}}, 4, "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"),
        ({"replies": {"/v1/load_lora_adapter": (500, "LoRA is not enabled.")}}, 4, "--enable-lora"),
        ({"replies": {"/v1/load_lora_adapter": (404, "No adapter found for")}}, 4, "cannot see"),
        ({"replies": {"/weight_info": (404, "Not Found")}}, None, "VLLM_SERVER_DEV_MODE=1"),
        ({"replies": {"/metrics": (200, "")}}, 4, "--disable-log-stats"),
        ({"replies": {"/v1/models": (401, "")}}, 4, "vllm.key_env"),
        ({"replies": {"/v1/models": (200, "<html>")}}, 4, "vllm.urls"),
        ({"replies": {"/v1/models": (200, {"data": []})}}, 4, "vllm.urls"),
    ],
)
def test_an_unfit_server_is_refused_at_the_start_with_the_remedy(vllm_for, traits, rank, remedy):
    with serving() as fit, serving(**traits) as unfit:
        with pytest.raises(BadInput, match=remedy), vllm_for(fit, unfit, rank=rank):
            pass
        assert not fit.adapters


def test_an_adapter_that_does_nothing_and_a_cap_on_replies_are_found(vllm_for, weights):
    with serving(ignores_adapters=True, max_tokens=2) as server, vllm_for(server) as vllm:
        with pytest.raises(BadInput, match="--generation-config vllm"):
            logprobs(vllm)
        with pytest.raises(BadInput, match="applies none of it"):
            vllm.serve(weights(-2))


@both_tunings
def test_weights_reach_every_replica_and_the_users_servers_are_left_as_found(vllm_for, weights, rank):
    with serving() as one, serving() as other:
        for _ in ("a run", "its resumption"):
            with vllm_for(one, other, rank=rank) as vllm:
                for logprob in (-2, -3):
                    vllm.serve(weights(logprob, rank))
                    assert logprobs(vllm, 8) == {logprob} and len(one.adapters) == bool(rank)
                vllm.serve(None)
                assert logprobs(vllm, 8) == {BASE_LOGPROB}
                vllm.serve(weights(-4, rank))
            assert all(rollouts(s) and not s.adapters and s.logprob == BASE_LOGPROB for s in (one, other))
        names = [body["lora_name"] for body in one.asked("/v1/load_lora_adapter")]
        assert len(set(names)) == len(names)
        assert len(one.asked("/reset_prefix_cache")) == len(one.asked("/collective_rpc")) == (0 if rank else 10)


def test_full_weights_left_by_a_killed_run_are_not_taken_for_the_base(vllm_for):
    with serving(version="rinr-left", logprob=-2) as server, vllm_for(server, rank=None) as vllm:
        assert logprobs(vllm) == {BASE_LOGPROB}


def test_a_vision_language_model_gets_the_text_models_weights_under_its_own_names(vllm_for, weights):
    with serving() as server, vllm_for(server, rank=None, config=SimpleNamespace(vision_config={})) as vllm:
        for _ in range(2):
            vllm.serve(weights(-2, rank=None))
        old, new = (Path(body["kwargs"]["weights_path"]) for body in server.asked("/collective_rpc"))
        assert list(load_file(new / "model.safetensors")) == ["model.language_model.layers.0.mlp.up_proj.weight"]
        assert not old.exists()
    assert not new.exists()


def test_a_group_keeps_to_one_replica_through_its_turns_unless_that_overloads_it(vllm_for):
    async def turns(vllm, task, rollout):
        await vllm.sample([0, task], SAMPLING, NO_STOPS)
        await vllm.sample([0, task, rollout], SAMPLING, NO_STOPS)

    async def first_turns(vllm, tasks, size):
        """Runs a batch, and says how its first turns were spread."""
        one.is_busy = other.is_busy = True
        batch = asyncio.gather(*(turns(vllm, task, rollout) for task in tasks for rollout in range(size)))
        await asyncio.to_thread(eventually, lambda: len(rollouts(one) + rollouts(other)) == len(tasks) * size)
        spread = [len(rollouts(server)) for server in (one, other)]
        one.is_busy = other.is_busy = False
        await batch
        return spread

    with serving() as one, serving() as other, vllm_for(one, other) as vllm:
        assert asyncio.run(first_turns(vllm, range(4), size=4)) == [8, 8]
        here, there = ({body["prompt"][1] for body in rollouts(server)} for server in (one, other))
        assert not here & there
        one.calls, other.calls = [], []
        assert min(asyncio.run(first_turns(vllm, [9], size=100))) > 25


@both_tunings
def test_a_restarted_server_gets_the_weights_again_and_never_samples_from_the_base(vllm_for, weights, rank):
    with serving() as server, vllm_for(server, rank=rank) as vllm:
        vllm.serve(weights(-2, rank))
        server.restart()
        assert logprobs(vllm, 8) == {-2}


def test_another_replica_takes_over_from_one_that_dies_or_hangs(vllm_for, weights, caplog):
    with serving() as sound, serving() as hanging, ExitStack() as life:
        dying = life.enter_context(serving())
        with vllm_for(dying, hanging, sound, seconds=1, retries=0) as vllm:
            vllm.serve(weights(-2))
            life.close()
            hanging.is_hung = True
            assert logprobs(vllm, 9) == {-2}
            vllm.serve(weights(-3))
            assert logprobs(vllm, 9) == {-3}
    assert caplog.text.count("given up") == 2


def test_weights_that_a_server_could_not_find_do_not_spoil_the_next(vllm_for, weights):
    with serving() as server, vllm_for(server) as vllm:
        server.replies["/v1/load_lora_adapter"] = 404, "No adapter found"
        with pytest.raises(BadInput, match="cannot see"):
            vllm.serve(weights(-2))
        server.replies.clear()
        vllm.serve(weights(-3))
        assert logprobs(vllm) == {-3}


def test_a_server_that_stays_hung_stops_the_run_after_its_retries(vllm_for):
    with serving() as server, vllm_for(server, seconds=0.5, retries=2) as vllm:
        server.is_hung = True
        with pytest.raises(RinrError, match=r"vllm\.retries") as raised:
            asyncio.run(episode(vllm, seconds=60))
        assert not isinstance(raised.value, Fault) and len(server.asked("/health")) == 2


def test_a_busy_server_is_waited_for_and_a_time_limit_aborts_the_request(vllm_for):
    with serving() as server, vllm_for(server, seconds=0.5, retries=0) as vllm:
        server.is_busy = True
        assert asyncio.run(episode(vllm, seconds=1.2)).stop == "time"
        eventually(lambda: server.aborted == 1)
        assert len(rollouts(server)) == 1


def test_time_lost_to_a_hang_is_a_fault_and_never_the_policys_time_out(vllm_for, monkeypatch):
    monkeypatch.setattr(pool, "DELAY_SECONDS", 0.1)
    with serving() as server, serving() as sound:
        with vllm_for(server) as vllm, pytest.raises(Fault):  # the limit comes before the hang is certain
            server.is_hung = True
            asyncio.run(episode(vllm, seconds=0.4))
        server.is_hung = False
        with vllm_for(server, sound, seconds=0.5) as vllm:
            server.is_hung = True
            with pytest.raises(Fault):
                asyncio.run(episode(vllm, seconds=60))
            assert asyncio.run(episode(vllm, seconds=60)).stop == "answered"


def test_an_interrupted_batch_is_not_kept_alive_by_retries_of_that_fault(vllm_for, monkeypatch):
    monkeypatch.setattr(pool, "DELAY_SECONDS", 0.05)

    async def trial(vllm):
        with suppress(Fault):
            await episode(vllm, seconds=60)
        await episode(vllm, seconds=5)

    async def interrupted(vllm):
        await asyncio.wait([task := asyncio.create_task(trial(vllm))], timeout=0.3)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    with serving() as server, vllm_for(server) as vllm:
        server.is_hung = True
        assert asyncio.run(interrupted(vllm))


@both_tunings
def test_a_started_server_that_dies_is_restarted_with_the_weights(vllm_for, weights, python, tmp_path, rank):
    with vllm_for(rank=rank, python=python()) as vllm:
        vllm.serve(weights(-2, rank))
        os.kill(starts(tmp_path)[0]["pids"][0], signal.SIGKILL)
        assert logprobs(vllm, 4) == {-2} and len(starts(tmp_path)) == 2
    assert_none_left(tmp_path)


def test_a_started_server_is_private_and_apart_from_the_launcher(vllm_for, python, tmp_path, monkeypatch):
    launchers = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT", "ACCELERATE_USE_DEEPSPEED"}
    for name in launchers:
        monkeypatch.setenv(name, "1")
    with pytest.raises(KeyboardInterrupt), vllm_for(python=python(), options=["--host", "other"]):
        raise KeyboardInterrupt
    (start,) = starts(tmp_path)
    assert start["options"][-4:-1] == ["--host", "127.0.0.1", "--port"]
    assert {"VLLM_NO_USAGE_STATS", "VLLM_API_KEY"} <= set(start["variables"]) and not launchers & set(
        start["variables"]
    )
    assert_none_left(tmp_path)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_a_signal_to_rinr(python, tmp_path, how):
    script = f"""
import pathlib, signal, sys
from rinr_core.models.vllm import replica, sampler, settings
signal.signal(signal.SIGINT, signal.default_int_handler)
replica.POLL_SECONDS = 0.02
chosen = settings.VllmSettings(python=sys.argv[1])
with sampler.Vllm(chosen, {BASE!r}, None, "float32", 100, 4, "cpu", 1, pathlib.Path(sys.argv[2])):
    signal.raise_signal({how})
"""
    ran = subprocess.run([sys.executable, "-c", script, python(), tmp_path / "logs"], capture_output=True, timeout=60)
    assert ran.returncode == -how
    assert_none_left(tmp_path)


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", "Lower vllm.memory"),
        ("ValueError: No available memory for the cache blocks.", "Lower model.max_context"),
        ("ModuleNotFoundError: No module named 'vllm'", "vllm.python"),
    ],
)
def test_a_failed_start_shows_the_cause_the_remedy_and_the_log(vllm_for, python, error, remedy):
    said = f'echo "(pid=1) WARNING may cause OSError: noise"; echo "(pid=1) {error}"; exit 1'
    with pytest.raises(RinrError) as raised, vllm_for(python=python(said)):
        pass
    message = str(raised.value)
    assert (
        error.partition(": ")[2] in message and remedy in message and "vllm.log" in message and "noise" not in message
    )


def test_a_missing_interpreter_is_bad_input(vllm_for, tmp_path):
    with pytest.raises(BadInput, match=r"vllm\.python"), vllm_for(python=str(tmp_path / "none")):
        pass


@pytest.mark.parametrize(
    ("gpus", "trainers", "count", "placed"),
    [([], 1, 3, [("5", False), ("6", False)]), ([], 3, 3, [("4", True)]), ([1, 2], 2, 3, [("5", True), ("6", False)])],
)
def test_servers_take_the_free_gpus_or_else_share_one(tmp_path, monkeypatch, gpus, trainers, count, placed):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    monkeypatch.setattr(launch, "Server", lambda _, options, variables, log, shared: (options, variables, shared))
    served = launch.Served(BASE, "bfloat16", 100, None, has_vision=False)
    servers = launch.gpu_servers(VllmSettings(gpus=gpus), served, tmp_path, trainers, count)
    assert [(variables["CUDA_VISIBLE_DEVICES"], shared) for _, variables, shared in servers] == placed
    for options, _, shared in servers:
        assert ("--enable-sleep-mode" in options) == shared != ("--weight-transfer-config" in options)
    with pytest.raises(BadInput, match=r"vllm\.gpus"):
        launch.gpu_servers(VllmSettings(gpus=[count]), served, tmp_path, trainers, count)


def test_a_server_that_shares_the_gpu_sleeps_through_an_update(vllm_for, weights, python, tmp_path, monkeypatch):
    def on_the_only_gpu(chosen, served, logs):
        return launch.gpu_servers(chosen, served, logs, trainers=1, gpu_count=1)[0]

    monkeypatch.setattr(sampler, "cpu_server", on_the_only_gpu)
    log = tmp_path / "logs" / "vllm-gpu0.log"
    with vllm_for(python=python()) as vllm:
        for logprob in (-2, -3):
            vllm.clear()
            assert log.read_text().split()[-1] == "asleep"
            vllm.serve(weights(logprob))
            assert log.read_text().split()[-1] == "awake" and logprobs(vllm) == {logprob}
        vllm.clear()
        assert logprobs(vllm) == {-3} and log.read_text().split()[-1] == "awake"


def test_a_listener_hears_a_reply_in_pieces_that_add_up_to_it(vllm_for):
    with serving() as server, vllm_for(server) as vllm:
        whole = asyncio.run(vllm.sample([1], Sampling(40, 0.6, 1), NO_STOPS, (heard := []).append))
        stopped = asyncio.run(vllm.sample([1], Sampling(40, 0.6, 1), frozenset({7}), lambda _: None))
    assert (list(map(len, heard)), len(whole.ids), len(whole.logprobs), len(stopped.ids)) == ([16, 16, 8], 40, 40, 16)
