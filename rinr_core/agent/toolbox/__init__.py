"""Tools from any Python module or MCP server, and which of them a request gets."""
