"""What a GRPO stage trains on: a probe of difficulty, variants of train tasks, and the mix of both. See planner.py."""
