# What `rinr run` does with no arguments.
tasks:
  path: sample:lab
tools: [rinr.lab.tools]
agent:
  max_turns: 3
  max_turn_tokens: 24
train:
  updates: 15
  micro_batch_tokens: 1024  # halves the memory that an update takes
