"""One whole GRPO step (sample, score, update), rinr beside stock GRPOTrainer, on the CPU.

Both sides get the same model, precision, adapter, prompts, batch and allocator settings, and each runs in a process
of its own. Both generate to the same fixed length, and the rewards leave no advantage at zero. TRL runs in each of
the settings in TRL_SETTINGS, and its best sampling time and its best update time count, even from different settings.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from rinr_core.agent.context import opening
from rinr_core.agent.loop import Limits
from rinr_core.harness import Harness
from rinr_core.models.allocator import keep_freed_memory
from rinr_core.models.loading import find_model
from rinr_core.models.local import START, LocalModel
from rinr_core.models.settings import ModelSettings
from rinr_core.models.token_chat import ChatFormat
from rinr_core.prefix_tree.tree import PrefixTree
from rinr_core.records import Task
from rl.settings import TrainSettings
from rl.trainer import TreeGRPOTrainer
from rubrics.construction import build_rubric
from tasks_harbor.grounds import Grounds
from tasks_harbor.trials import TrialRunner

HARNESS_TOKENS, TASK_TOKENS, COMPLETION_TOKENS = 512, 48, 32
GROUPS, GROUP_SIZE = 4, 8
LEARNING_RATE = 1e-5

# What was quickest for TRL on a CPU: no checkpointing, no autocast, a static cache, one row at a time, and adapter
# weights in the base's precision (rinr keeps them in fp32). docs/benchmarks.md lists what else was tried.
TRL_SETTINGS = {
    "sdpa": {"attention": "sdpa", "micro_batch": 1},
    "eager": {"attention": "eager", "micro_batch": 1},
}


class Stopwatch(TrainerCallback):
    def __init__(self):
        self.ends, self.sampling = [], []

    def on_train_begin(self, *_, **__):
        self.ends.append(time.perf_counter())

    def on_step_end(self, *_, **__):
        self.ends.append(time.perf_counter())

    def sampled(self):
        self.sampling.append(time.perf_counter() - self.ends[-1])

    def figures(self):
        """Medians, without the first step, which warms the kernels up."""
        steps = [end - start for start, end in zip(self.ends[1:], self.ends[2:], strict=False)]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        updates = [step - sampling for step, sampling in zip(steps, self.sampling[1:], strict=True)]
        return {
            "sample_s": statistics.median(self.sampling[1:]),
            "update_s": statistics.median(updates),
            "peak_gb": peak / 1e9,
        }


def workload(tokenizer, steps):
    """A harness and tasks of random one-token words, cut so that the rendered prompts have exactly the stated shape."""
    draws = random.Random(0)
    words = [w for i in range(1000, 9000) if (w := tokenizer.decode([i])).startswith(" ") and w[1:].isalpha()]
    chat_format = ChatFormat(tokenizer, [], 8192)

    def text(first, length):
        return first + "".join(draws.choices(words, k=length))

    probe = chat_format.opening(opening(Harness(instructions="a"), {}, "b"))
    before_request = probe.index(chat_format.encode("b")[0])
    harness = Harness(instructions=text("a", HARNESS_TOKENS - before_request))
    requests = [text(chr(65 + i % 26), TASK_TOKENS - len(probe) + before_request) for i in range(GROUPS * steps)]
    prompts = [opening(harness, {}, request) for request in requests]
    assert {len(chat_format.opening(prompt)) for prompt in prompts} == {HARNESS_TOKENS + TASK_TOKENS}
    return harness, requests, prompts


def rewards(count):
    return [float(i % 2) for i in range(count)]


def time_rinr(source, steps, folder):
    harness, requests, _ = workload(source.tokenizer, steps)
    tasks = [Task(id=request, instruction=request, rubric=build_rubric("x"), reference="x") for request in requests]
    model = LocalModel(source, folder, seed=0)
    model.format.stop_ids = frozenset()
    model.start_training(START)
    runner, watch, ratios = TrialRunner(Grounds(limits=Limits(max_turn_tokens=COMPLETION_TOKENS))), Stopwatch(), []

    def rollouts(step):
        batch = [task for task in tasks[step * GROUPS : (step + 1) * GROUPS] for _ in range(GROUP_SIZE)]
        seeds = [step * len(batch) + i for i in range(len(batch))]
        trials = runner.run_trials(model.policy_in_training(), harness, batch, seeds, temperature=1.0, fresh=True)
        sequences = [trial.tokens.ids for trial in trials]
        assert {len(ids) for ids in sequences} == {HARNESS_TOKENS + TASK_TOKENS + COMPLETION_TOKENS}
        assert len(set(map(tuple, sequences))) == len(sequences)
        ratios.append(sum(map(len, sequences)) / len(PrefixTree(sequences)))
        watch.sampled()
        return list(zip((trial.tokens for trial in trials), rewards(len(trials)), strict=True))

    settings = TrainSettings(updates=steps, groups=GROUPS, group_size=GROUP_SIZE, learning_rate=LEARNING_RATE)
    # As in a real run, rinr writes a checkpoint at every step, and that is timed. TRL writes none.
    TreeGRPOTrainer(model.network, source.tokenizer, rollouts, settings, folder, 0, [watch]).train()
    return {**watch.figures(), "token_ratio": statistics.mean(ratios)}


def time_trl(source, steps, folder, attention, micro_batch):
    keep_freed_memory()
    _, _, prompts = workload(source.tokenizer, steps)
    watch, rank = Stopwatch(), source.settings.lora_rank

    def reward(completion_ids, **_):
        assert {len(ids) for ids in completion_ids} == {COMPLETION_TOKENS}
        watch.sampled()
        return rewards(len(completion_ids))

    args = GRPOConfig(
        str(folder),
        use_cpu=True,
        bf16=False,
        cache_implementation="static",
        activation_checkpointing=False,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=GROUPS * GROUP_SIZE // micro_batch,
        num_generations=GROUP_SIZE,
        max_completion_length=COMPLETION_TOKENS,
        generation_kwargs={"min_new_tokens": COMPLETION_TOKENS},
        pad_to_multiple_of=None,
        learning_rate=LEARNING_RATE,
        max_steps=steps,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
    )
    rows = [{"prompt": [{"role": m.role, "content": m.text} for m in prompt]} for prompt in prompts]
    base = AutoModelForCausalLM.from_pretrained(source.base, dtype=source.dtype, attn_implementation=attention)
    lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    GRPOTrainer(
        get_peft_model(base, lora, autocast_adapter_dtype=False),
        reward,
        args,
        Dataset.from_list(rows),
        processing_class=source.tokenizer,
        callbacks=[watch],
    ).train()
    return watch.figures()


def in_own_process(side, steps):
    command = [sys.executable, __file__, "--side", side, "--steps", str(steps)]
    figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])
    print(f"{side}: sampling {figures['sample_s']:.2f} s, update {figures['update_s']:.2f} s", file=sys.stderr)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one flat JSON object")
    parser.add_argument("--side", choices=["rinr", *TRL_SETTINGS], help="time only rinr, or TRL in one setting")
    parser.add_argument("--steps", type=int, default=3, help="steps for each side, one of which is the warm-up")
    options = parser.parse_args()
    if options.side:
        source = find_model(ModelSettings(device="cpu"))
        with tempfile.TemporaryDirectory() as folder:
            if options.side == "rinr":
                figures = time_rinr(source, options.steps, Path(folder))
            else:
                figures = time_trl(source, options.steps, Path(folder), **TRL_SETTINGS[options.side])
        print(json.dumps(figures))
        return

    ours = in_own_process("rinr", 2 * options.steps)
    stock = [in_own_process(name, options.steps) for name in TRL_SETTINGS]
    best = {name: min(figures[name] for figures in stock) for name in stock[0]}
    figures = {
        "harness_step": (best["sample_s"] + best["update_s"]) / (ours["sample_s"] + ours["update_s"]),
        "harness_step_sampling": best["sample_s"] / ours["sample_s"],
        "harness_step_update": best["update_s"] / ours["update_s"],
        "harness_step_token_ratio": ours.pop("token_ratio"),
        **{f"harness_step_rinr_{name}": value for name, value in ours.items()},
        **{f"harness_step_trl_{name}": value for name, value in best.items()},
    }
    figures = {name: round(value, 2) for name, value in figures.items()}
    print(json.dumps(figures) if options.json else "\n".join(f"{name:34}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
