"""Tasks: where they come from, how they are stored and split, and how they are tried."""
