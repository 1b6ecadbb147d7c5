"""Rollouts from vLLM servers, which the user runs or rinr starts. `sampler.Vllm` is the way in."""
