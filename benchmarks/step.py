"""A GRPO step, rinr beside stock GRPOTrainer: the CPU cases or, where there is a GPU, the GPU cases.

Both sides get the same model, precision, adapter, prompts, batch and allocator settings, and each runs in a process
of its own. In the fixed shapes TRL runs in several settings, and its best sampling time and its best update time
count, even if they come from different ones.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from figures import show
from grpo import gpu, ours, sampling, stock
from grpo.measuring import in_own_process
from grpo.workloads import Quickstart, Shape

from rinr_core.store import RunStore
from rl.micro_batches import GPU_SHARE

OUR_STEPS, TRL_STEPS = 5, 2
SHAPES = {"harness_step": Shape(512, 48, 32), "no_sharing_step": Shape(0, 48, 96)}
UPDATES = {
    "gpu_update": gpu.Update(gpu.DENSE, 2048, 256, 256),
    "gpu_long_update": gpu.Update(gpu.DENSE, 2048, 256, 1024),
    "gpu_recurrent_update": gpu.Update(gpu.HYBRID, 2048, 256, 256),
}
CPU_CASES = [*SHAPES, "quickstart_step"]


def shaped_step(name, folder):
    shape = SHAPES[name]
    mine = in_own_process(f"{name}, rinr", ours.step, shape, OUR_STEPS)
    # Attention, and rows in a micro-batch. Long rows were quickest one at a time.
    ways = [("sdpa", 1), ("eager", 1), *([] if shape.harness_tokens else [("eager", 2)])]
    runs = [in_own_process(f"{name}, TRL {way}", stock.shaped_step, shape, TRL_STEPS, *way) for way in ways]
    theirs = {figure: min(run[figure] for run in runs) for figure in runs[0]}
    figures = compared(name, mine, theirs)
    if name == "harness_step":
        fed = (
            in_own_process(f"{name}, vLLM", sampling.vllm_seconds, shape, folder, False)["sample_s"]
            + theirs["update_s"]
        )
        figures[f"{name}_vs_trl_with_vllm"] = fed / (mine["sample_s"] + mine["update_s"])
    return figures


def quickstart_step(name, folder):
    evolve = ["evolve", "--out", folder / "evolved", "--set", "seed=101", "--set", "model.device=cpu"]
    subprocess.run([Path(sys.executable).with_name("rinr"), *evolve], check=True, stdout=subprocess.DEVNULL)
    workload = Quickstart(RunStore(folder / "evolved"))
    mine = in_own_process(f"{name}, rinr", ours.step, workload, OUR_STEPS)
    return compared(name, mine, in_own_process(f"{name}, TRL", stock.multi_turn_step, workload, "sdpa"))


def update_alone(name, folder, update=None):
    update = update or UPDATES[name]
    weights = in_own_process(name, gpu.save_model, update.config, folder)["billion_weights"]
    runs = [
        in_own_process(f"{name}, TRL {s}", gpu.stock_update, update, folder, TRL_STEPS, s) for s in gpu.TRL_SETTINGS
    ]
    theirs = min(filter(None, runs), key=lambda run: run["update_s"])
    # To stay within TRL's memory, rinr is given the same share of it as it would take of a whole GPU.
    activations = GPU_SHARE * (theirs["peak_gb"] - 2 * weights)
    mine = in_own_process(f"{name}, rinr", gpu.our_update, update, folder, OUR_STEPS, activations)
    figures = compared(name, mine, theirs)
    if "linear_num_key_heads" in update.config:
        figures |= {f"{name}_{side}": found for side, found in gpu.recurrent_kernels().items()}
    return {key: value for key, value in figures.items() if "sampl" not in key} | {name: figures[f"{name}_update"]}


def compared(name, mine, theirs):
    return {
        name: (theirs["sample_s"] + theirs["update_s"]) / (mine["sample_s"] + mine["update_s"]),
        f"{name}_sampling": theirs["sample_s"] / mine["sample_s"],
        f"{name}_update": theirs["update_s"] / mine["update_s"],
        **{f"{name}_{figure}": mine[figure] for figure in ("token_ratio", "rows_with_advantage")},
        **{f"{name}_rinr_{figure}": mine[figure] for figure in theirs},
        **{f"{name}_trl_{figure}": value for figure, value in theirs.items()},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one flat JSON object")
    parser.add_argument("--case", action="append", choices=[*CPU_CASES, *UPDATES], help="run only this one")
    options, figures = parser.parse_args(), {}
    for name in options.case or (UPDATES if torch.cuda.is_available() else CPU_CASES):
        if name in UPDATES and not torch.cuda.is_available():
            parser.error(f"{name} needs a GPU")
        with tempfile.TemporaryDirectory() as folder:
            run = shaped_step if name in SHAPES else update_alone if name in UPDATES else quickstart_step
            figures |= run(name, Path(folder))
    show(figures, options.json)


if __name__ == "__main__":
    main()
