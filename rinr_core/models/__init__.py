"""Policies: the protocols that the agent loop speaks, and the local model behind them."""
