"""The local sampler beside vLLM on this CPU: the same model, precision, adapter, prompts and lengths.

A time covers taking up the adapter and sampling a batch. vLLM gets its quickest batch, and rinr its median.
"""

import argparse
import tempfile

from figures import show
from grpo import sampling
from grpo.measuring import in_own_process
from grpo.workloads import Shape

CASES = {"vs_vllm": Shape(512, 48, 32), "vs_vllm_no_sharing": Shape(0, 48, 96)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one flat JSON object")
    options, figures = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in CASES.items():
            ours = in_own_process(f"{name}, rinr", sampling.local_seconds, shape, folder)["sample_s"]
            figures[f"{name}_rinr_s"] = ours
            for case, adapted in ((name, True), (f"{name}_merged", False)):
                theirs = in_own_process(f"{case}, vLLM", sampling.vllm_seconds, shape, folder, adapted)["sample_s"]
                figures |= {case: theirs / ours, f"{case}_vllm_s": theirs}
    show(figures, options.json)


if __name__ == "__main__":
    main()
