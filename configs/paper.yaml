# ScienceBuddy's recipe (arXiv 2609.17523): Qwen3.5-4B, and 3 cycles of 10 harness steps and 20 updates.
# On eight GPUs, four train and rinr starts vLLM on the other four:
#   accelerate launch --config_file configs/accelerate/ddp.yaml --no_python rinr run configs/paper.yaml --tasks TASKS
# The model and the three counts are the paper's. The other settings are rinr's choice.
cycles: 3
model:
  name: Qwen/Qwen3.5-4B
  lora_rank: 32
  max_context: 16384
agent:
  max_turns: 12
  max_turn_tokens: 1024
sandbox:
  at_once: 64
evolve:
  steps: 10
train:
  updates: 20
  groups: 32
  learning_rate: 3.0e-5
  warm_start_learning_rate: 1.0e-4
