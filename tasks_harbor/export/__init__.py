"""A bundle that stands alone: Harbor tasks with their manifest, their tools, and their rubrics for rewardkit."""
