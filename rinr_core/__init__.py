"""What every layer shares: records, the run store, the harness, the agent loop and the models."""
