"""`rinr serve`: a workspace in front of a run's agent, whose conversations feed the next cycle."""
