# The outer loop alone, on the sample lab:
#   accelerate launch rl/train_grpo.py --config configs/train.yaml
tasks:
  path: sample:lab
tools: [rinr.lab.tools]
harness: configs/starter
model:
  tool_calls: plain  # any model's own syntax would need longer turns
agent:
  max_turns: 3
  max_turn_tokens: 24
train:
  updates: 20
