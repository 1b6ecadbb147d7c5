"""The one agent loop, with its context and tools."""
