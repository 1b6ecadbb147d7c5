"""Rubrics: executable checks, how they add up to a reward, and how a rubric is made for a task."""
