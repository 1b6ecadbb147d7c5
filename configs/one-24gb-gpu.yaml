# A 4B model on one GPU with 24 GB. vLLM shares the GPU, and sleeps while the trainer works.
#   rinr run configs/one-24gb-gpu.yaml --tasks TASKS
model:
  name: Qwen/Qwen3-4B-Instruct-2507
  max_context: 4096
agent:
  max_turn_tokens: 512
vllm:
  memory: 0.55  # 8 GB of weights and about 3 GB of cache; the trainer's own 8 GB of weights stay beside them
train:
  updates: 20
  groups: 8
  learning_rate: 3.0e-5
  warm_start_learning_rate: 1.0e-4
