"""What users say about the agent's work, real or simulated, as evidence for the reflector. It never changes a score."""

from harness_evolution.feedback.listener import Listener

__all__ = ["Listener"]
