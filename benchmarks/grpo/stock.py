"""Stock GRPOTrainer's side, in the settings that were quickest for it. docs/benchmarks.md lists what else was tried."""

import asyncio
import tempfile
from types import SimpleNamespace

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from grpo.measuring import Stopwatch
from grpo.workloads import GROUP_SIZE, LEARNING_RATE, alternating
from rinr_core.models.allocator import keep_freed_memory
from rinr_core.models.protocols import Completion
from rinr_core.models.token_chat import TokenChat


def model_of(source, attention):
    """Its adapter is in the base's precision, which is quicker. rinr keeps its own in fp32."""
    keep_freed_memory()
    base = AutoModelForCausalLM.from_pretrained(source.base, dtype=source.dtype, attn_implementation=attention)
    rank = source.settings.lora_rank
    lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    return get_peft_model(base.to(source.device), lora, autocast_adapter_dtype=False)


def train(source, model, prompts, steps, rewards, rollout_func=None, micro_batch=1, recompute=False, **options):
    watch = Stopwatch()

    def reward(completion_ids, **_):
        watch.sampled()
        return rewards(completion_ids)

    with tempfile.TemporaryDirectory() as folder:
        args = GRPOConfig(
            folder,
            use_cpu=source.device == "cpu",
            bf16=False,
            activation_checkpointing=recompute,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=len(prompts) // steps * GROUP_SIZE // micro_batch,
            num_generations=GROUP_SIZE,
            learning_rate=LEARNING_RATE,
            max_steps=steps,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            **options,
        )
        data = Dataset.from_dict({"prompt": prompts})
        trainer = GRPOTrainer(
            model, reward, args, data, processing_class=source.tokenizer, callbacks=[watch], rollout_func=rollout_func
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return watch.best()


def shaped_step(shape, steps, attention, micro_batch):
    tasks, length = [task for step in range(steps) for task in shape.tasks(step)], shape.completion_tokens
    prompts = [[{"role": m.role, "content": m.text} for m in shape.grounds.opening(shape.harness, t)] for t in tasks]

    def rewards(completions):
        assert set(map(len, completions)) == {length} and len(set(map(tuple, completions))) == len(completions)
        return alternating(len(completions))

    fixed = {"max_completion_length": length, "generation_kwargs": {"min_new_tokens": length}}
    model = model_of(shape.source, attention)
    return train(
        shape.source, model, prompts, steps, rewards, None, micro_batch, cache_implementation="static", **fixed
    )


def multi_turn_step(workload, attention):
    """TRL's own tool loop needs a chat template with tools, so the turns go through `rollout_func` and `generate`."""
    source, model, trials = workload.source, model_of(workload.source, attention), []
    sampler = Generating(model, source.tokenizer)

    def roll_out(*_):
        model.eval()
        trials[:] = workload.trials(SimpleNamespace(id="stock", chat=lambda: TokenChat(sampler, source.format)), 0)
        model.train()
        return as_rollouts([trial.tokens for trial in trials])

    return train(source, model, [""] * workload.groups, 1, lambda _: workload.rewards(trials), roll_out)


def as_rollouts(episodes):
    starts = [(episode, episode.sampled.index(True)) for episode in episodes]
    return {
        "prompt_ids": [episode.ids[:at] for episode, at in starts],
        "completion_ids": [episode.ids[at:] for episode, at in starts],
        "env_mask": [list(map(int, episode.sampled[at:])) for episode, at in starts],
        "logprobs": None,
    }


class Generating:
    """Gives the turns that are waiting to `generate`, in batches of similar length."""

    BATCH = 32

    def __init__(self, model, tokenizer):
        self._model, self._tokenizer, self._waiting = model, tokenizer, []

    async def sample(self, prompt, sampling, stop_ids):
        self._waiting.append((list(prompt), result := asyncio.get_running_loop().create_future()))
        if len(self._waiting) == 1:
            await asyncio.sleep(0.05)  # for the other episodes to get here
            waiting, self._waiting = sorted(self._waiting, key=lambda request: len(request[0])), []
            for start in range(0, len(waiting), self.BATCH):
                self._generate(waiting[start : start + self.BATCH], sampling, stop_ids)
        return await result

    @torch.no_grad()
    def _generate(self, requests, sampling, stop_ids):
        prompts = {"input_ids": [prompt for prompt, _ in requests]}
        batch = self._tokenizer.pad(prompts, padding_side="left", return_tensors="pt")
        options = {"do_sample": True, "top_k": 0, "eos_token_id": list(stop_ids), "cache_implementation": "static"}
        output = self._model.generate(**batch, **options, max_new_tokens=sampling.max_tokens, disable_compile=True)
        for (_, result), ids in zip(requests, output[:, batch["input_ids"].size(1) :].tolist(), strict=True):
            length = next((at + 1 for at, token in enumerate(ids) if token in stop_ids), len(ids))
            result.set_result(Completion(ids[:length], [0.0] * length))
