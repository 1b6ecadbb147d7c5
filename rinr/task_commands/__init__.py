"""What the `rinr tasks` commands do, one module each."""
