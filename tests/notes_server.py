"""A real MCP server that lists two tools a page. Run as a script, it speaks over stdio."""

import asyncio
import json
import os

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

READ_ONLY = types.ToolAnnotations(read_only_hint=True)
SEARCH = {"max-hits": {"type": "integer"}, "text": {"type": "string"}}
TOOLS = [
    types.Tool(name=name, description=name, input_schema={"type": "object", **schema}, annotations=annotations)
    for name, schema, annotations in [
        ("notes.search", {"properties": SEARCH, "required": ["text"]}, READ_ONLY),
        *((name, {}, READ_ONLY) for name in ("about", "refuse", "hang", "crash")),
        *((name, {}, None) for name in ("count", "write", "erase")),
    ]
]


async def list_tools(context, params):
    at = int(params.cursor or 0) if params else 0
    return types.ListToolsResult(tools=TOOLS[at : at + 2], next_cursor=str(at + 2) if at + 2 < len(TOOLS) else None)


async def call_tool(context, params):
    if params.name == "crash":
        os._exit(1)
    if params.name == "hang":
        await asyncio.Event().wait()
    about = {"pid": os.getpid(), **{name: value for name, value in os.environ.items() if name.startswith("NOTES")}}
    text = json.dumps(about if params.name == "about" else [params.name, params.arguments or {}])
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=params.name == "refuse")


def make_server():
    return Server("notes", on_list_tools=list_tools, on_call_tool=call_tool)


async def main():
    server = make_server()
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main())
